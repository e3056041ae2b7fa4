"""Code that both examples use: common flags, the gRPC channel, and value conversion."""

import argparse
from datetime import datetime, timezone
from pathlib import Path

import grpc
from google.protobuf.timestamp_pb2 import Timestamp

from fieldcast.v1.event_pb2 import Value

Scalar = bool | int | float | str | datetime


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the --server and --certs flags."""
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--server", default="127.0.0.1:7420", metavar="HOST:PORT")
    flags.add_argument("--certs", type=Path, metavar="DIR", help="a certificate directory from 'broker certs issue'")
    return flags


def open_channel(server: str, certs: Path | None) -> grpc.Channel:
    """Opens a channel to server. It uses mutual TLS if certs, a certificate directory, is given."""
    options: list[tuple[str, int | str]] = [
        ("grpc.keepalive_time_ms", 10_000),  # detects a connection that drops all packets
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.max_reconnect_backoff_ms", 2_000),
        ("grpc.enable_http_proxy", 0),
    ]
    if certs is None:
        return grpc.insecure_channel(server, options)
    ca, key, cert = ((certs / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem"))
    # Every broker's certificate has this name, so its address may change.
    options.append(("grpc.ssl_target_name_override", "fieldcast"))
    return grpc.secure_channel(server, grpc.ssl_channel_credentials(ca, key, cert), options)


def format_error(error: grpc.RpcError) -> str:
    """Returns a failed call's code with the broker's message, which gives the cause and the remedy."""
    return f"{error.code().name}: {error.details()}"


def to_value(scalar: Scalar) -> Value:
    """Converts scalar to an attribute value."""
    if isinstance(scalar, bool):  # before int, because bool is a subclass of int
        return Value(boolean=scalar)
    if isinstance(scalar, int):
        return Value(integer=scalar)
    if isinstance(scalar, float):
        return Value(number=scalar)
    if isinstance(scalar, str):
        return Value(text=scalar)
    time = Timestamp()
    time.FromDatetime(scalar)
    return Value(time=time)


def from_value(value: Value) -> Scalar:
    """Converts value to a Python scalar. Delivered events have no absent values."""
    kind = value.WhichOneof("kind")
    scalar: Scalar = value.time.ToDatetime(timezone.utc) if kind == "time" else getattr(value, kind)
    return scalar
