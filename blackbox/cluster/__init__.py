"""Beyond one machine: runs travel over Kafka, and trials run on Dask. Nothing else needs either."""
