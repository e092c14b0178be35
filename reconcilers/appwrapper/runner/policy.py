"""Grace periods and exit codes, from the settings and the annotations of MCAD's successor."""

import re
from dataclasses import dataclass

from reconcilers.api.appwrapper import AppWrapper
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.settings import parse_duration

PREFIX = "workload.codeflare.dev.appwrapper/"
_CODE = re.compile(r"-?[0-9]{1,10}")
_QUOTED = 64  # characters of a bad value


@dataclass(frozen=True)
class Policy:
    failure_grace: float
    warmup: float
    keep_failed: float = 0.0
    success_ttl: float | None = None
    terminal_codes: frozenset[int] | None = None
    retryable_codes: frozenset[int] | None = None
    retry_limit: int | None = None
    problems: tuple[str, ...] = ()
    pull_timeout: float = 0.0

    def is_terminal(self, exit_code: int) -> bool:
        listed = self.terminal_codes is not None and exit_code in self.terminal_codes
        return listed or (
            self.retryable_codes is not None and exit_code not in self.retryable_codes
        )


def policy_of(wrapper: AppWrapper, settings: AppWrapperSettings) -> Policy:
    annotations, problems = wrapper.metadata.annotations, []

    def duration(name: str, most: float = settings.max_grace_period) -> float | None:
        if (text := annotations.get(PREFIX + name)) is None:
            return None
        try:
            seconds = parse_duration(text)
        except ValueError as error:
            problems.append(f"{PREFIX}{name}: {error}. The default applies")
            return None
        if seconds > most:
            problems.append(
                f"{PREFIX}{name}: {text.strip()} is above the limit here, so {most:.10g}s applies"
            )
        return min(seconds, most)

    def codes(name: str) -> frozenset[int] | None:
        if (text := annotations.get(PREFIX + name)) is None:
            return None
        listed = [code.strip() for code in text.strip().removesuffix(",").split(",")]
        if all(map(_CODE.fullmatch, listed)):
            return frozenset(map(int, listed))
        problems.append(
            f"{PREFIX}{name}: {text[:_QUOTED]!r} is not a list such as 1,42. It is ignored"
        )
        return None

    def retry_limit() -> int | None:
        if (text := annotations.get(PREFIX + "retryLimit")) is not None:
            if _CODE.fullmatch(text.strip()) and int(text) >= 0:
                return int(text)
            problems.append(
                f"{PREFIX}retryLimit: {text[:_QUOTED]!r} is not 0 or more. It is ignored"
            )
        return max(wrapper.requeuing.max_num_requeuings, 0) or None

    grace, warmup = duration("failureGracePeriodDuration"), duration("warmupGracePeriodDuration")
    return Policy(
        settings.failure_grace_period if grace is None else grace,
        settings.warmup_grace_period if warmup is None else warmup,
        duration("deletionOnFailureGracePeriodDuration") or 0.0,
        duration("successTTLDuration", settings.max_success_ttl),
        codes("terminalExitCodes"),
        codes("retryableExitCodes"),
        retry_limit(),
        tuple(problems),
        settings.pull_timeout if warmup is None else 0.0,
    )
