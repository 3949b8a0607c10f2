import base64
import hashlib
import json
import random
import re
import string
import textwrap
from urllib.parse import quote, quote_plus

import httpx
import pytest

import blackbox
from blackbox.store import Redactor
from support.disk import everything

SECRET = 'q7Lm/2Zx+9Rt "4Vb>?8Nc~é1Kd'
PLAIN = "q7Lm2Zx9Rt4Vb8Nc1Kd5Hs3W"


def b64(text):
    return base64.b64encode(text.encode()).decode()


def escaped(text):
    return json.dumps(text)[1:-1]


ENCODINGS = {
    "base64": b64,
    "URL-safe base64": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "base64 in mail": lambda text: base64.encodebytes(text.encode()).decode().replace("\n", "\r\n"),
    "base64 in YAML": lambda text: "\n    ".join(textwrap.wrap(b64(text), 20)),
    "base64 in JSON": lambda text: escaped(base64.encodebytes(text.encode()).decode()).replace("/", "\\/"),
    "base64 in a URL": lambda text: quote(b64(text), ""),
    "hex": lambda text: text.encode().hex(),
    "upper-case hex": lambda text: "\n".join(textwrap.wrap(text.encode().hex().upper(), 60)),
    "URL": quote,
    "form": quote_plus,
    "URL as a browser does": lambda text: quote(text, "!*'()"),
    "URL in lower case": lambda text: re.sub("%..", lambda match: match[0].lower(), quote(text, "")),
    "URL twice": lambda text: quote(quote(text, ""), ""),
    "every byte as percent": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    "JSON": escaped,
    "JSON as PHP does": lambda text: escaped(text).replace("/", "\\/"),
    "JSON as Go does": lambda text: escaped(text).replace("<", "\\u003c").replace(">", "\\u003e"),
    "JSON twice": lambda text: escaped(escaped(text)),
    "JSON in a URL": lambda text: quote(escaped(text)),
    "every character as \\u": lambda text: "".join(f"\\u{ord(one):04x}" for one in text),
    "some characters as \\u": lambda text: re.sub("[a-m0-4]", lambda match: f"\\u{ord(match[0]):04X}", text),
    "repr": repr,
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_any_secret_is_hidden_in_any_surroundings_and_comes_back_exactly(name):
    chance = random.Random(name)
    for _ in range(25):
        alphabet = string.ascii_letters + string.digits + chance.choice(["", "-_/+=", string.punctuation + " é\n"])
        secret = "k" + "".join(chance.choices(alphabet, k=chance.randint(16, 90)))
        before, after = ("".join(chance.choices("ann: ,", k=chance.randint(0, 70))) for _ in range(2))
        text = f"see {ENCODINGS[name](before + secret + after)} there"
        redactor = Redactor({"SHOP_TOKEN": secret})
        hidden = redactor.redact(text)
        assert hidden.count("<secret:SHOP_TOKEN:") == 1, (secret, text)
        left = re.sub("<secret.*?>", "", hidden)
        assert len(left) <= len(text) - len(secret)
        assert redactor.redact(hidden) is hidden
        assert Redactor({"SHOP_TOKEN": secret}).refill(hidden) == text
        assert Redactor().refill(hidden) == hidden


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("wrap", [lambda text: json.dumps({"a": [text]}, indent=1).replace("/", "\\/"), str])
def test_a_response_body_comes_back_byte_for_byte(name, wrap):
    redactor = Redactor({"SHOP_TOKEN": SECRET})
    body = wrap(f"é {ENCODINGS[name](f'ann:{SECRET}!')}")
    hidden = redactor.redact_body(body)
    assert "<secret:SHOP_TOKEN:" in hidden
    assert redactor.refill(hidden, as_json=True) == body
    if wrap is not str:
        assert redactor.refill(json.loads(hidden)) == json.loads(body)


def test_a_run_holds_no_spelling_and_replays_the_same_bytes(project, monkeypatch, replays):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    texts = [encode(f"ann:{SECRET}") for encode in ENCODINGS.values()]
    get_all = blackbox.tool(lambda: {"texts": texts, "authorization": f"Basic {texts[0]}"}, name="get_all")
    web = blackbox.wrap(
        httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, text=json.dumps(texts))))
    )
    trace = blackbox.run(
        lambda: hashlib.sha256(repr([get_all(), web.get("http://shop.test").text]).encode()).hexdigest()
    )
    stored = everything(project)
    assert not [text for text in texts if text in stored or escaped(text) in stored]
    replays(trace)


@pytest.mark.parametrize("name", ["base64", "hex", "form"])
def test_a_replay_matches_when_the_secret_has_changed(name, monkeypatch, replays):
    send = blackbox.tool(lambda text: None, name="get_page")
    token = [SECRET]
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    trace = blackbox.run(lambda: send(ENCODINGS[name](f"ann:{token[0]}:x")))
    token[0] = PLAIN + "/z"
    monkeypatch.setenv("SHOP_TOKEN", token[0])
    replays(trace)
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(trace, agent=lambda: send(ENCODINGS[name](f"ann:{token[0]}:y")))


def test_a_recording_that_hid_a_whole_basic_header_still_matches(monkeypatch, replays):
    send = blackbox.tool(lambda authorization: None, name="get_page")
    trace = blackbox.run(lambda: send(f"Basic {b64(f'ann:{PLAIN}')}"))
    assert re.fullmatch("Basic <secret:[0-9a-f]{8}>", trace.step(1).input["authorization"])
    monkeypatch.setenv("SHOP_TOKEN", PLAIN)
    replays(trace)


@pytest.mark.parametrize("spelling", ["rot13", "at.99-url", "at.0-lf999", "at.-", "base64.1.0.99.99", "unicode+" * 30])
def test_a_spelling_that_makes_no_sense_stays_a_placeholder(spelling):
    text = f"<secret:SHOP_TOKEN:00000000:{spelling}:00000000>"
    assert Redactor({"SHOP_TOKEN": PLAIN}).refill(text) == text


LOOKALIKES = ["-sk-", "_hf_", "-xai-", "-xoxb-", "_ghp_", "-AIza", "_AKIAABCDEFGH23456789-", "-eyJ", "-sk_live_"]
KEY = "sk-proj-" + "Zq8vN2mK4pL7xR1tY6wB3cD9"
AWS_KEY = "AKIA" + "Q7LM2ZX9RT4VB8NC"


@pytest.mark.parametrize("width", [0, 64, 76])
def test_base64_that_looks_like_a_key_by_chance_is_untouched(width):
    chance = random.Random(width)
    for _ in range(150):
        data = chance.randbytes(chance.choice([450, 3000]))
        stretch, text = chance.choice(LOOKALIKES), base64.urlsafe_b64encode(data).decode()
        if chance.random() < 0.2:
            stretch, text = f"/{AWS_KEY}+", base64.b64encode(data).decode()
        at = chance.choice([0, width * 2 - 1 if width else 5, chance.randrange(len(text) - 40)])
        text = text[:at] + stretch + text[at + len(stretch) :]
        if width:
            text = "\n".join(text[start : start + width] for start in range(0, len(text), width))
        tree = {"data": text, "url": f"data:image/png;base64,{text}", "result": json.dumps({"signature": text})}
        assert Redactor().redact(tree) is tree, (stretch, at)


@pytest.mark.parametrize(
    "place",
    [
        "use {} now",
        "{}/wJalrXUtnFEMI/K7MDENG/bPxRfiCYzQ9",
        "https://api.shop.test/v1/Projects/Xy12AbCdEfGh34IjKlMnOpQr/keys/{}/usage",
        "https://shop.test/?a=b&with={}&c=d",
        "our-production-service-account-key-{}",
        "9fceb02d0ae598e95dc970b74767f19372d61af89fceb02d0ae598e95dc970b7\n{}\n",
        b64("an attachment, " * 40) + " {}",
        b64("an attachment, " * 40) + "\n{}",
    ],
)
@pytest.mark.parametrize("key", [KEY, AWS_KEY, "sk-ant-api03-" + "Zq8vN2mK4-L7xR1tY_" * 6])
def test_a_real_key_is_still_found(place, key):
    assert key[4:] not in Redactor().redact(place.format(key))
