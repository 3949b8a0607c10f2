"""Beyond one machine: runs travel over Kafka, and trials run on Dask. Nothing else needs either."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.cluster.broker import Broker
    from blackbox.cluster.ledger import Ledger
    from blackbox.cluster.orders import OrderPublisher
    from blackbox.cluster.shipper import Shipper
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["Broker", "Ledger", "OrderPublisher", "Shipper"]
