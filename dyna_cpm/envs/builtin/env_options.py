"""Options that follow an environment's name, as in mini-pacman:mode=hunt,nghosts=1."""

from typing import Self

from pydantic import ValidationError

from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.core.settings import Settings


class EnvOptions(Settings):
    @classmethod
    def parse(cls, name: str) -> Self:
        family, _, text = name.partition(":")
        pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
        try:
            return cls.model_validate_strings({k.strip(): v.strip() for k, _, v in pairs})
        except ValidationError as failure:
            error = failure.errors()[0]
            key = str(error["loc"][0])
            known = cls.model_fields
            mend = suggest(key, known) if known else "It has no options."
            mend = f"{error['msg']}." if key in known else mend
            raise UserError(f"{family} cannot take {key}={error['input']}. {mend}") from None
