import time

import blackbox
from blackbox.cluster.intake import MessageIntake
from blackbox.cluster.shipper import Shipper
from blackbox.store import Store
from blackbox.store.shipping import remember
from support.topic import Topic


def test_a_ledger_shows_a_run_as_lost_only_while_its_host_is_silent(project, monkeypatch):
    monkeypatch.setattr("blackbox.store.presence.SIGN_OF_LIFE_SECONDS", 1e-6)
    topic, ledger = Topic(), Store(project / "ledger" / ".blackbox")
    shipper = Shipper(Store(), topic, 1)
    seen = []

    def two_minutes_later(*, is_heard):
        with ledger.open(write=True, create=True) as connection:
            connection.execute("UPDATE facts SET value = value - 120")
            remember(connection, "caught up", time.time())
            if is_heard:
                shipper.send_round()
                intake = MessageIntake(ledger, connection, [])
                assert {intake.take(data, {"offset": 0}) for data in topic.messages} == {None}
                topic.messages.clear()
        return ledger.summary("last").status

    blackbox.run(lambda: seen.extend(two_minutes_later(is_heard=is_heard) for is_heard in (True, True, False, True)))
    assert seen == ["running", "running", "lost", "running"]
    assert [two_minutes_later(is_heard=is_heard) for is_heard in (True, False)] == ["done", "done"]
