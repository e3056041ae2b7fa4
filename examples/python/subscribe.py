"""Prints matching events as lines of JSON, and resubscribes when the connection fails.

    /usr/bin/python3 subscribe.py track.air --where 'altitude <= 3000 ~1000'
"""

import json
import sys
import time
from datetime import datetime

import grpc

import connection
from fieldcast.v1.plain_pb2 import Delivery, SubscribeResponse
from fieldcast.v1.service_pb2_grpc import FieldcastStub
from fieldcast.v1.subscription_pb2 import AcknowledgeRequest, SubscribeRequest

RETRYABLE_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def print_delivery(delivery: Delivery) -> None:
    attributes = {name: connection.from_value(value) for name, value in sorted(delivery.event.attributes.items())}
    line = {"type": delivery.event.type, "attributes": attributes, "score": delivery.score, "origin": delivery.origin}
    print(json.dumps(line, default=datetime.isoformat))


def print_gap(lost: int, reason: str) -> None:
    """Prints a gap. lost is 0 if the number of lost events is unknown."""
    print(json.dumps({"gap": {"lost": lost, "reason": reason} if lost else {"reason": reason}}))


class Subscriber:
    """Reads one subscription across reconnections."""

    def __init__(self, broker: FieldcastStub, request: SubscribeRequest) -> None:
        self.broker, self.request = broker, request
        self.subscription_id = ""  # from the last Ready
        self.printed_count = 0

    def handle_response(self, response: SubscribeResponse) -> None:
        if response.HasField("ready"):
            if self.subscription_id and not response.ready.resumed:  # the broker stored no events during the outage
                print_gap(0, "reconnect")
            self.subscription_id = response.ready.id
            print(f"ready at {response.ready.broker}", file=sys.stderr)
        elif response.HasField("notice"):
            print(f"notice: {response.notice.message}", file=sys.stderr)
        elif response.HasField("gap"):
            print_gap(response.gap.lost, response.gap.reason)
        for delivery in response.deliveries:
            print_delivery(delivery)
        self.printed_count += len(response.deliveries)
        sys.stdout.flush()  # before the acknowledgement lets the broker delete the events
        if response.HasField("cursor"):  # only a durable subscription has one
            self.broker.Acknowledge(AcknowledgeRequest(id=self.subscription_id, cursor=response.cursor), timeout=30)

    def run(self, count: int) -> None:
        """Handles responses until at least count events have been printed."""
        while self.printed_count < count:
            try:
                for response in self.broker.Subscribe(self.request, wait_for_ready=bool(self.subscription_id)):
                    self.handle_response(response)
                    if self.printed_count >= count:
                        break
            except grpc.RpcError as error:
                if not self.subscription_id or error.code() not in RETRYABLE_CODES:
                    raise
                print(f"reconnecting after {connection.format_error(error)}", file=sys.stderr)
                time.sleep(0.5)


def main() -> None:
    flags = connection.create_parser(__doc__)
    flags.add_argument("pattern", help="such as track.air or track.*")
    flags.add_argument("--where", default="", metavar="FILTER")
    flags.add_argument("--threshold", type=float, default=0, help="the minimum score of a match; 0.8 by default")
    flags.add_argument("--durable", default="", metavar="NAME", help="have the broker store events while this program is not running")
    flags.add_argument("--count", type=int, default=sys.maxsize, help="exit after printing this many events")
    args = flags.parse_args()
    request = SubscribeRequest(pattern=args.pattern, filter=args.where, threshold=args.threshold, durable=args.durable)
    with connection.open_channel(args.server, args.certs) as channel:
        Subscriber(FieldcastStub(channel), request).run(args.count)


if __name__ == "__main__":
    try:
        main()
    except grpc.RpcError as failure:
        sys.exit(connection.format_error(failure))
    except OSError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        pass
