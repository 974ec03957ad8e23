"""Protocol adapters for the service: REST, gRPC and the command line."""
