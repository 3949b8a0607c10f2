"""A model provider on loopback, which refuses what the real ones refuse.

It is written from the providers' documents and their SDKs' types, and uses none of the product's code, so it checks the
product's reading and writing of each wire format. A format is one module with these names:

    check(request)          raises `Refusal` if the provider would not take the request
    reply(say, request)     returns the body of the reply, or for a stream a list of its events
    error(message, status)  returns the body of an error
    STREAM_TYPE             is the content type of a stream
"""

from support.provider.exchange import Request, Say, named
from support.provider.scripts import history, tool_results, weather_script
from support.provider.server import FORMATS, Provider, Server, as_bytes

__all__ = [
    "FORMATS",
    "Provider",
    "Request",
    "Say",
    "Server",
    "as_bytes",
    "history",
    "named",
    "tool_results",
    "weather_script",
]
