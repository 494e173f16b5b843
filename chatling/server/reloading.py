"""Hot reloading, so that a running server answers with the bot that was saved last."""

import asyncio
import logging
from os import PathLike
from pathlib import Path

from chatling.common.errors import ChatlingError
from chatling.inference.bot import Bot
from chatling.pretrained.atomic import get_committed_directory, is_unfinished
from chatling.pretrained.manifest import MANIFEST

logger = logging.getLogger(__name__)


class LiveBot:
    """The bot in a directory, loaded again whenever it has been taught or trained."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        self.directory = Path(directory).expanduser()
        self._seen = self._read_manifest()  # read first, so that a save during the load is not missed
        self._bot = Bot.from_pretrained(self.directory)
        self._loading = asyncio.Lock()

    async def get_latest_bot(self) -> Bot:
        """A checkpoint of a run that has not ended, or a directory that does not load, leaves the bot as it is."""
        async with self._loading:
            manifest = self._read_manifest()
            if manifest not in (None, self._seen) and not is_unfinished(self.directory):
                await self._reload_bot()
                self._seen = manifest
        return self._bot

    async def _reload_bot(self) -> None:
        try:
            self._bot = await asyncio.to_thread(Bot.from_pretrained, self.directory)
        except (ChatlingError, OSError) as error:
            logger.warning("The bot has changed, but the earlier one goes on answering. %s", error)
        else:
            logger.info("The bot has changed, and the new one is answering.")

    def _read_manifest(self) -> bytes | None:
        """It holds the checksums of the other files, so it changes whenever they do."""
        try:
            return (get_committed_directory(self.directory) / MANIFEST).read_bytes()
        except OSError:
            return None
