"""The one HTTP client: with this machine's CA bundle, a timeout, and retries."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import InvalidHeader

# To connect, and then between two reads.
_TIMEOUTS = (15, 60)
_LONGEST_WAIT = 30


class _Retry(Retry):
    """Waits as long as the server asks. Docker Hub may ask for hours, and then its refusal is the answer."""

    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        try:
            return super().get_retry_after(response)
        except InvalidHeader:
            return None

    def increment(self, *arguments: Any, **options: Any) -> Any:
        response = options.get("response")
        is_too_long = response is not None and (self.get_retry_after(response) or 0) > _LONGEST_WAIT
        return Retry.increment(self.new(total=0) if is_too_long else self, *arguments, **options)


# A registry on plain files answers 500 for a tag that someone else is writing.
_RETRY = _Retry(
    total=3, connect=1, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False
)


class Client(requests.Session):
    """Its responses are streamed, so the caller closes them."""

    def __init__(self, ca_bundle: Path | None) -> None:
        super().__init__()
        # Given with each request, since REQUESTS_CA_BUNDLE would outrank the session's own setting.
        self._defaults: dict[str, Any] = {
            "verify": str(ca_bundle) if ca_bundle else True,
            "timeout": _TIMEOUTS,
            "stream": True,
        }
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=_RETRY))

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        return super().request(*arguments, **self._defaults | options)
