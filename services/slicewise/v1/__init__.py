"""The gRPC stubs, which `make proto` writes. The library never imports them.

protoc names modules after the .proto package, and this library would hide any that a caller
generated under that name. So they live here.
"""
