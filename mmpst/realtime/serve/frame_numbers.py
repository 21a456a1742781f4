"""Detects a stale frame by its number."""

# A number that is further behind belongs to a counter that has wrapped or restarted.
_MAX_STALE_DISTANCE = 1024


class FrameNumberChecker:
    """For one connection to a camera."""

    def __init__(self) -> None:
        self._newest_number = -1

    def is_stale(self, number: int, follows_pause: bool) -> bool:
        """True until the numbers pass the newest again. A counter may restart after a pause."""
        distance = self._newest_number - number
        if distance < 0 or distance > _MAX_STALE_DISTANCE or follows_pause:
            self._newest_number = number
        return distance == 0 or (distance > 0 and not follows_pause)
