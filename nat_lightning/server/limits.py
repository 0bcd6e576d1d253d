"""What the server accepts from its clients, and how it refuses the rest."""

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings

_BYTES_PER_CHARACTER = 12  # at most: an emoji is \ud83d\ude00 in JSON, and %F0%9F%98%80 in a form
_OTHER_FIELDS_BYTES = 16_384


class Refusal(UserError):
    """A request that is answered with this HTTP status. Any other `UserError` gets 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@settings()
class Limits:
    """The limits on one request, and on how many may wait. Each is a flag of nat-serve."""

    max_characters: int = setting(20_000, "Characters in a request's texts.", ge=1, le=1_000_000)
    max_texts: int = setting(256, "Texts in a request whose q is a list.", ge=1)
    max_iterations: int = setting(16, "Decoder passes that a request may ask for.", ge=1)
    max_candidates: int = setting(
        20, "The length_beam, beam or alternatives that a request may ask for.", ge=1
    )
    max_queue: int = setting(256, "Requests that wait or are being translated.", ge=1)
    upload_seconds: int | float = setting(30, "Time in which a request's body must arrive.", gt=0)

    @property
    def max_bytes(self) -> int:
        """The longest body. It holds `max_characters`, however they are escaped."""
        return _BYTES_PER_CHARACTER * (self.max_characters + self.max_texts) + _OTHER_FIELDS_BYTES
