version: v2
lint:
  use:
    - STANDARD
  except:
    - SERVICE_SUFFIX # The service is gemmd.v1.Gemm.
  ignore:
    - inference # That protocol fixes its own names.
    - wire # Internal to the codec.
    - standard # So do gRPC's health and reflection services.
