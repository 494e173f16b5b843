"""From the arguments of `train` to the job that they ask for: a new run, a warm start, or a resumed run."""

from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from chatling.common.errors import ChatlingError
from chatling.common.messages import split_exchanges
from chatling.common.options import Training, override_options
from chatling.common.progress import SILENT, ProgressReporter
from chatling.common.text import FALLBACK, normalize_question, shorten_text
from chatling.dialogues import Dialogues, Source
from chatling.dialogues.plain_text import PlainText, TextSource, scan_text
from chatling.inference.bot import Bot
from chatling.inference.bot_files import BotFiles, load_bot
from chatling.inference.settings import Settings, read_settings
from chatling.pretrained.atomic import has_bot, read_consistently
from chatling.training.checkpoints import Checkpoint
from chatling.training.corrections import Correction, decouple_from_fallback, merge_corrections, resolve_corrections
from chatling.training.data import scan_conversations
from chatling.training.provenance import Dataset, Provenance, list_conversations
from chatling.training.recipe import Job, ResumedRun

type Start = str | PathLike[str] | Bot | None
type Text = TextSource | PlainText | None


@dataclass(frozen=True)
class Request:
    """What is known before the data is read."""

    dialogues: Dialogues | None  # at least one of these two is set
    text: PlainText | None
    options: Training
    previous: Provenance  # of the output directory
    overrides: Settings  # the owner's settings
    start: BotFiles | None = None
    start_name: str | None = None
    start_provenance: Provenance = field(default_factory=Provenance)
    checkpoint: Checkpoint | None = None
    resumed: ResumedRun | None = None

    def create_job(self, reporter: ProgressReporter = SILENT) -> tuple[Job, list[Correction]]:
        """Read the data. Returns the job, and the corrections to save with the bot."""
        if self.checkpoint:
            reporter.note(f"Resuming from step {self.checkpoint.progress.step:,}.")
        text = scan_text(self.text, reporter) if self.text else None
        data = scan_conversations(self.dialogues or [], reporter)
        source = self.dialogues or self.text
        assert source is not None
        dataset = replace(
            Dataset.from_source(source),
            conversations=data.conversations if isinstance(data.conversations, list) else data.sample,
            from_chat_app=bool(self.dialogues and self.dialogues.from_chat_app),
        )
        options = replace(self.options, fallback=self.overrides.get("fallback", self.default_fallback))
        job = Job(data, dataset, options, start=self.start, resumed=self.resumed, text=text, reporter=reporter)
        corrections = self._collect_corrections(dataset, reporter)
        if self.dialogues is None:
            self._check_text_only_run(corrections, reporter)
            return job, corrections
        job = replace(job, inherited=self._inherit_datasets(dataset, reporter))
        return add_corrections(job, corrections), corrections

    @property
    def default_fallback(self) -> str:
        """Valid once the data has been read."""
        if self.dialogues and self.dialogues.fallback:
            return self.dialogues.fallback
        return str(self.start.defaults["fallback"]) if self.start else FALLBACK

    def _check_text_only_run(self, corrections: list[Correction], reporter: ProgressReporter) -> None:
        if self.start and self.start.selector:
            raise ChatlingError("On plain text alone, this bot would lose all its taught replies. Leave out --from.")
        if self.start and not self.start.tokenizer.format.continues:
            reporter.note("On plain text alone, the new bot will continue text and not chat. Add dialogues for that.")
        if corrections:
            reporter.note("The corrections stay saved, but a bot that continues text is not trained on them.")

    def _collect_corrections(self, dataset: Dataset, reporter: ProgressReporter) -> list[Correction]:
        """Those of the bot of --from, then those of the output directory. Only new data replaces an inherited one."""
        from_start = [msgspec.structs.replace(old, inherited=True) for old in self.start_provenance.corrections]
        corrections: list[Correction] = []
        for candidates, provenance in ((from_start, self.start_provenance), (self.previous.corrections, self.previous)):
            has_inherited = any(correction.inherited for correction in candidates)
            changed_questions = _find_changed_questions(provenance.datasets, dataset) if has_inherited else set()
            for correction in candidates:
                question = correction.conversation[-2].content
                if correction.inherited and normalize_question(question) in changed_questions:
                    reporter.note(f'The new data replaces the inherited correction of "{shorten_text(question, 60)}".')
                else:
                    corrections.append(correction)
        return merge_corrections([], corrections)

    def _inherit_datasets(self, dataset: Dataset, reporter: ProgressReporter) -> list[Dataset]:
        """A bot with taught replies keeps them through a warm start only if its data is trained on again."""
        if self.start is None or self.start.selector is None:
            return []
        others = [old for old in self.start_provenance.datasets if not dataset.includes_sources(old)]
        inherited = [loaded for old in others if (loaded := old.load_conversations())]
        if self.start.about.get("kind") == "open":  # its messages were never suggested, and must not be now
            inherited = [replace(old, from_chat_app=True) for old in inherited]
        if inherited:
            reporter.note("The earlier bot's data is learnt too. Where both answer a question, the new data wins.")
        if len(inherited) < len(others) or not (self.start_provenance.datasets or self.checkpoint):
            reporter.note("The earlier bot's data is not available, so its answers will be forgotten.")
        return inherited


def add_corrections(job: Job, corrections: list[Correction]) -> Job:
    data = list_conversations([job.dataset, *job.inherited])
    conversations, unresolved = resolve_corrections(corrections, data, job.fallback)
    for correction in unresolved:
        job.reporter.note(
            f'The correction of "{shorten_text(correction.conversation[-2].content, 60)}" stays saved, but is not '
            f'applied: it takes the reply to "{shorten_text(correction.same_as or "", 60)}", which the data lacks.'
        )
    private = frozenset(correction.conversation[-2].content for correction in corrections if correction.is_private)
    return replace(job, corrections=conversations, private_utterances=private)


def create_request(
    data: Source | Dialogues, directory: Path | None, start: Start, options: dict[str, Any], text: Text = None
) -> Request:
    training = override_options(Training(), options)
    previous, overrides = _read_owner_state(directory) if directory else (Provenance(), {})
    if training.fallback:
        overrides["fallback"] = training.fallback
    request = Request(*_open_sources(data, text), training, previous, overrides)
    if start is None:
        return request
    bot = start if isinstance(start, Bot) else Bot.from_pretrained(start)
    provenance = Provenance.from_files(bot.private_files, None if isinstance(start, Bot) else Path(start).expanduser())
    provenance = replace(provenance, corrections=decouple_from_fallback(provenance.corrections, bot.files.fallback))
    return replace(
        request,
        overrides=bot.files.overrides | overrides,
        start=bot.files,
        start_name=_get_start_name(start),
        start_provenance=provenance,
    )


def create_resume_request(
    data: Source | Dialogues, directory: Path | None, start: Start, options: dict[str, Any], text: Text = None
) -> Request:
    if directory is None:
        raise ChatlingError("To resume a run, give the directory that it was saving to.")
    checkpoint = Checkpoint.from_directory(directory)
    previous, overrides = _read_owner_state(directory)
    datasets = previous.datasets
    saved_options = asdict(checkpoint.options) | {"start": checkpoint.start}
    for name, value in (options | {"start": _get_start_name(start)}).items():
        if value is not None and value != saved_options.get(name) and str(value) != saved_options.get(name):
            raise ChatlingError(
                f"The unfinished run has {name} = {saved_options.get(name)}, not {value}. Resume it without that "
                "option, or leave out --resume to start again."
            )
    if text is None and checkpoint.text:
        text = checkpoint.text
    is_text_only = bool(datasets) and datasets[0].conversations == []
    if data is None and not is_text_only and (not datasets or (data := datasets[0].reopen_sources()) is None):
        raise ChatlingError(f"The data of the run in {directory} is no longer where it was. Name it again.")
    # After a warm start, the checkpoint has the earlier bot's sizes, and its vocabulary already grown.
    resumed = ResumedRun(load_bot(directory), checkpoint.steps, checkpoint.batch_tokens)
    return Request(
        *_open_sources(data, text),
        checkpoint.options,
        previous,
        overrides,
        start=resumed.bot if checkpoint.start else None,
        start_name=checkpoint.start,
        start_provenance=Provenance(datasets[1:]),
        checkpoint=checkpoint,
        resumed=resumed,
    )


def _read_owner_state(directory: Path) -> tuple[Provenance, Settings]:
    """The corrections and the edited settings of the directory persist across training runs."""
    provenance = Provenance.from_directory(directory)
    if not has_bot(directory):
        return provenance, {}
    defaults, overrides = read_consistently(directory, read_settings)
    corrections = decouple_from_fallback(provenance.corrections, (defaults | overrides)["fallback"])
    return replace(provenance, corrections=corrections), overrides


def _find_changed_questions(old_datasets: list[Dataset], new_dataset: Dataset) -> set[str]:
    """The normalized questions to which the new data gives a reply that the old data does not."""
    old, new = (
        {(normalize_question(question), reply) for chat in conversations for question, reply in split_exchanges(chat)}
        for conversations in (list_conversations(old_datasets), list_conversations([new_dataset]))
    )
    return {question for question, _ in new - old}


def _open_sources(data: Source | Dialogues, text: Text) -> tuple[Dialogues | None, PlainText | None]:
    """With neither, the data is the dialogues that come with chatling."""
    plain_text = text if text is None or isinstance(text, PlainText) else PlainText(text)
    if data is None and plain_text is not None:
        return None, plain_text
    return data if isinstance(data, Dialogues) else Dialogues(data), plain_text


def _get_start_name(start: Start) -> str | None:
    if start is None:
        return None
    if isinstance(start, Bot):
        return "a bot in memory"
    return str(Path(start).resolve() if Path(start).is_dir() else start)
