"""Sends one request and follows its answer to the end."""

from __future__ import annotations

import re
import time

import aiohttp

from stretto.server.bench.audio import BadAudioError, PcmMeter, WavMeter
from stretto.server.bench.listener import Listener
from stretto.server.bench.target import Target

REFUSALS = (429, 503)
OPENAI_PCM_RATE = 24000
_NOT_PCM = re.compile("^text/|json|mpeg|mp3|ogg|opus|aac|flac")
_RATE = re.compile(r"(?:^|rate=)([1-9][0-9]{3,5})\b")


def connect(target: Target) -> aiohttp.ClientSession:
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    if target.key:
        headers["Authorization"] = f"Bearer {target.key}"
    return aiohttp.ClientSession(
        # Idle connections go before a server would close them, which could look like its error.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1),
        timeout=aiohttp.ClientTimeout(total=target.timeout),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def listen(
    session: aiohttp.ClientSession, target: Target, number: int, buffer: float = 0.0
) -> Listener:
    """What the server or the network does wrong is recorded in the result, not raised."""
    listener, url, body = Listener(buffer), target.endpoint(), target.body(number)
    sent = time.perf_counter()
    try:
        async with session.post(url, data=body, allow_redirects=False) as response:
            if response.status != 200:
                said = (await response.content.read(4096)).decode(errors="replace")
                said = said.replace(target.key, "<key>") if target.key else said
                refused = response.status in REFUSALS
                listener.fail("refused" if refused else "error", f"HTTP {response.status} {said}")
                return listener
            meter = _meter(target, response)
            while data := await response.content.readany():
                listener.hear(time.perf_counter() - sent, meter.seconds(data))
        meter.finish()
        if listener.first is None:
            raise BadAudioError("The answer has no audio.")
        if target.api == "api_v2" and (meter.rate, round(listener.audio, 6)) == (16000, 1):
            raise BadAudioError("One second at 16 kHz, which is how api_v2 answers a failure.")
    except BadAudioError as error:
        listener.fail("error", str(error))
    except TimeoutError:
        listener.fail("error", f"The answer was not complete after {target.timeout:g} s.")
    except (aiohttp.ClientPayloadError, aiohttp.http.HttpProcessingError):
        listener.fail("error", "The body was broken off.")
    except aiohttp.ClientResponseError:  # its own message has the URL, whose query may be secret
        listener.fail("error", "The answer is not valid HTTP.")
    except (aiohttp.ClientError, OSError, UnicodeError) as error:
        listener.fail("error", str(error) or type(error).__name__)
    return listener


def _meter(target: Target, response: aiohttp.ClientResponse) -> PcmMeter | WavMeter:
    kind = response.headers.get("Content-Type", "").lower()
    if target.format == "wav":
        return WavMeter(whole=response.content_length is not None)
    if _NOT_PCM.search(kind) or "wav" in kind:
        raise BadAudioError(f"The answer is {kind}, not bare PCM.")
    if found := _RATE.search(response.headers.get("X-Sample-Rate", kind)):
        return PcmMeter(int(found[1]))
    if target.sample_rate is None and target.api == "api_v2":
        raise BadAudioError("The answer does not give its sample rate. Pass --sample-rate.")
    return PcmMeter(target.sample_rate or OPENAI_PCM_RATE)
