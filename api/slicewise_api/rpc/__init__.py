"""The gRPC API, on grpcio's asyncio server. Its contract is in proto/slicewise/v1."""
