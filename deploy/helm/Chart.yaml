apiVersion: v2
name: gemmd
description: Multiplies matrices on a shared GPU for gRPC clients
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
