"""Kafka, as far as a shipper meets it."""


class Topic:
    """Stands in for a broker and its producer. It calls `meanwhile` once, while a shipper waits for it."""

    events = "events"
    source = False

    def __init__(self):
        self.messages, self.meanwhile = [], []

    def producer(self):
        return self

    def ensure_topics(self, producer, patience):
        pass

    def produce(self, topic, data, key, on_delivery):
        self.messages.append(data)

    def flush(self, patience):
        if self.messages and self.meanwhile:
            self.meanwhile.pop()()
        return 0
