"""Publishes each line of standard input, a flat JSON object, as an event.

    echo '{"callsign": "REGA1", "altitude": 3100}' | /usr/bin/python3 publish.py track.air
"""

import json
import sys
from collections.abc import Iterator
from itertools import islice

import grpc

import connection
from fieldcast.v1.event_pb2 import Event, PublishResponse
from fieldcast.v1.plain_pb2 import PublishRequest
from fieldcast.v1.service_pb2_grpc import FieldcastStub


def parse_event(event_type: str, line: str) -> Event:
    """Converts line, a JSON object, to an event of event_type, or raises ValueError."""
    record = json.loads(line)
    if not isinstance(record, dict) or any(isinstance(value, (dict, list)) for value in record.values()):
        raise ValueError("expected a JSON object with no nested array or object")
    attributes = {name: connection.to_value(value) for name, value in record.items() if value is not None}
    return Event(type=event_type, attributes=attributes)


def main() -> int:
    flags = connection.create_parser(__doc__)
    flags.add_argument("type", help="such as track.air")
    flags.add_argument("--batch", type=int, default=256, help="events per request; 1 sends each as it is read")
    args = flags.parse_args()
    if args.batch < 1:
        flags.error("--batch must be 1 or more")
    accepted_count = failed_count = 0

    def report_failure(line_number: int, reason: object) -> None:
        nonlocal failed_count
        failed_count += 1
        print(f"line {line_number}: {reason}", file=sys.stderr)

    def read_events() -> Iterator[tuple[int, Event]]:
        for line_number, line in enumerate(sys.stdin, 1):
            try:
                if line.strip():
                    yield line_number, parse_event(args.type, line)
            except ValueError as error:
                report_failure(line_number, error)

    with connection.open_channel(args.server, args.certs) as channel:
        broker, events = FieldcastStub(channel), read_events()
        while batch := list(islice(events, args.batch)):
            request = PublishRequest(events=[event for _, event in batch])
            response: PublishResponse = broker.Publish(request, timeout=30)
            accepted_count += response.accepted
            for refusal in response.refused:  # the rest of the batch was accepted
                report_failure(batch[refusal.index][0], refusal.message)
    print(f"published {accepted_count}", file=sys.stderr)
    return 1 if failed_count else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except grpc.RpcError as failure:
        sys.exit(connection.format_error(failure))
    except OSError as failure:
        sys.exit(str(failure))
