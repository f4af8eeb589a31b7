"""One call to an OpenAI-compatible chat API, which keeps the key to itself."""

import json
import math
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

MAX_RESPONSE_BYTES = 1 << 20


class Endpoint:
    """The API at `url`. Requests go there alone: a redirect is an error."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        # These messages do not echo their input, which may hold a secret.
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError('endpoint must be a URL such as "http://localhost:8000/v1".')
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                "endpoint is shown in reports, so it cannot hold a password or a query. "
                "Give the plain base URL, and pass the key as api_key."
            )
        self._key = (api_key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("api_key has a line break or a non-ASCII character. Copy it again.")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout}.")
        self.url = parts.geturl().rstrip("/").removesuffix("/chat/completions")
        self._timeout = timeout

    def complete(self, model: str, messages: Sequence[Mapping[str, str]]) -> str:
        """The model's answer to the conversation."""
        body = self._post({"model": model, "messages": messages, "temperature": 0})
        try:
            content = json.loads(body)["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError, RecursionError):
            content = None
        if not isinstance(content, str):
            raise ValueError(
                f"{self.url} sent {self.quote(body)}, which is not a chat completion. "
                "Check that it is the base URL of an OpenAI-compatible API."
            )
        return content

    def quote(self, text: str) -> str:
        """The start of something that the server said, fit for a message: it may echo the key."""
        return repr((text.replace(self._key, "[key]") if self._key else text)[:200])

    def _post(self, payload: object) -> str:
        headers = {"Content-Type": "application/json", "User-Agent": "tonesteer"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        request = Request(f"{self.url}/chat/completions", json.dumps(payload).encode(), headers)
        try:
            try:
                response = build_opener(_NoRedirects).open(request, timeout=self._timeout)
            except HTTPError as error:
                response = error
            with response:
                body: str = response.read(MAX_RESPONSE_BYTES).decode(errors="replace")
        except (OSError, HTTPException) as error:
            raise OSError(
                f"No answer from {self.url}: {self.quote(str(error))}. Check the URL and that the "
                f"server is up, or raise timeout from {self._timeout} seconds."
            ) from None
        if response.status == 200:
            return body
        if response.status < 400:
            advice = "Redirects are not followed: give the final URL as endpoint."
        elif response.status in (401, 403):
            advice = "Check api_key."  # These bodies often quote part of the key.
        else:
            advice = f"It said {self.quote(body)}. Check the URL and the model's name, or retry."
        raise OSError(f"{self.url} answered with status {response.status}. {advice}")


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None
