int GetNvccMajorVersion() { return CUDART_VERSION / 1000; }
