"""From a file as people save it to the records that it holds, whatever its compression, encoding and framing."""
