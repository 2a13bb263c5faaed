"""What `/metrics` shows. No label holds anything that a client chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self.registry = home = CollectorRegistry()
        ProcessCollector(registry=home)
        self.requests = Counter("speechlm_requests", "Requests answered.", ["route", "status"], registry=home)
        self.latency = Histogram(
            "speechlm_request_seconds", "From a request to its last byte.", ["route"], buckets=_SECONDS, registry=home
        )
        self.in_flight = Gauge("speechlm_requests_in_flight", "Requests running or waiting.", registry=home)
        self.waiting = Gauge("speechlm_pieces_waiting", "Pieces queued for the engine.", registry=home)
        self.dropped = Counter("speechlm_pieces_dropped", "Queued pieces whose client left.", registry=home)
        self.batches = Histogram(
            "speechlm_batch_pieces", "Pieces in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=home
        )
        self.busy = Counter("speechlm_engine_seconds", "Time that the engine has worked.", registry=home)
        self.heard = Counter("speechlm_audio_seconds", "Sound taken in.", registry=home)
