"""The clean-up pass of every format: platform notices, template markers, reasoning tags and private details."""

import re
from itertools import repeat

from chatling.common.messages import MAX_MESSAGE_LENGTH, Conversation, Message, Turns, clean_conversation
from chatling.dialogues.context import ReadContext
from chatling.dialogues.scrubber import scrub_text

NOTICE = "service line or media placeholder"
# For each app, the first line of a message that the app wrote. "You" also stands for the sender's name.
_NOTICE_PATTERNS = {
    "WhatsApp": r"(?i)<(?:[^<>\d]+ [^<>]+|[^<>\x00-\x7f]+)>|null|\S+-WA\d+\.\w+ \(.+\)|.+\.\w{3,4} \((?:file attached|"
    r"archivo adjunto|Datei angehängt|fichier joint|arquivo anexado|file allegato|bestand bijgevoegd|файл добавлен)\)|"
    r"(?:image|video|audio|sticker|GIF|document|Contact card|video note) omitted|Missed (?:voice|video) call|"
    r"\w+: https://maps\.google\.com/\?q=\S+|live location shared|Waiting for this message.*|"
    r"Messages and calls are end-to-end encrypted.*|"
    r"(?:This message was deleted|You deleted this message|Se eliminó este mensaje|Eliminaste este mensaje|"
    r"Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht|Ce message a été supprimé|"
    r"Vous avez supprimé ce message|Mensagem apagada|Es[st]a mensagem foi apagada|Você apagou es[st]a mensagem|"
    r"Questo messaggio è stato eliminato|Hai eliminato questo messaggio|Dit bericht is verwijderd|"
    r"(?:U|Je) hebt dit bericht verwijderd|Данное сообщение удалено|Вы удалили данное сообщение|Pesan ini (?:telah )?"
    r"dihapus|Bu mesaj silindi)\.?",
    "Discord": r"Pinned a message\.|Joined the server\.|Started a (?:thread|call(?: that lasted .+)?)\.|"
    r"Left the group\.|(?:Added|Removed) (?:a recipient|.+ (?:to|from) the group)\.|"
    r"Changed the channel (?:icon\.|name[.:].*)|.+['’]s poll .+ has closed\.|A poll has closed\.",
    "Messenger or Instagram": r"Liked a message|(?:You r|R)eacted \S{1,12} to (?:your|their|a) message|"
    r"This poll is no longer available\.|User unsent a message\.?|You are now connected on Messenger\.?|"
    r"Say hi to your new Facebook friend, .+|(?:The (?:video |audio )?|Audio |Video )(?:call|chat) ended\.?|"
    r"You (?:sent (?:an?|\d+) (?:attachment|photo|video|sticker|GIF|link|voice message|(?:live )?location)s?\.|"
    r"shared an? (?:story|post|reel|product)\.|liked a message|unsent a message\.?|can now (?:call|message) .+|"
    r"(?:started|joined|missed) (?:an?|the|your) (?:audio |video )?(?:call|chat)(?: from .+)?\.?|called (?:you|\S+)\.|"
    r"(?:set|cleared) (?:the|your|his own|her own|their own) nickname.*\.|set the (?:emoji|quick reaction) to .+|"
    r"changed the (?:chat |group )?(?:theme|colors|photo).*\.|named the group .+|(?:left|created) the group\.|"
    r"(?:added|removed) .+ (?:to|from) the group\.|(?:un)?pinned a message\.|created a poll.+|voted for .+ poll.+|"
    r"waved (?:at .+|hello).|wasn't notified about this message.+)",
    "Telegram": "",  # its export gives every notice a type
}
CHAT_APPS = frozenset(_NOTICE_PATTERNS)  # formats that hold chats between people
_PERSONAL_FORMATS = CHAT_APPS | {"ChatGPT", "Claude"}

# A marker counts only at the edge of a message that has other text, since a message may be about markers.
_END_TOKEN = r"(?:<\|(?:endoftext|end_of_text|im_end|eot_id|end)\|>|</s>|<eos>|<end_of_turn>|\[/INST\])\s{0,9}"
_TEMPLATE_MARKERS = re.compile(
    rf"\A(?:(?:<s>|<bos>|<\|(?:startoftext|begin_of_text)\|>|\[INST\])\s*)+(?=\S)|(?<!\A)(?:{_END_TOKEN}){{1,9}}\Z"
)
_STRIKETHROUGH = re.compile(r"<s>[^<\[]*</s>")  # HTML
_REASONING = re.compile(
    r"(?is)\A(?:<(think|thinking|thought|reasoning)>.*?</\1>|<\|begin_of_thought\|>.*?<\|end_of_thought\|>|"
    r"[^<`]*\n</think>\n)\s*"  # some templates put the opening tag in the prompt
)
_ANSWER_TAGS = re.compile(r"(?is)\A<(?:\|begin_of_)?(answer|output|solution)\|?>(.*)<(?:/|\|end_of_)\1\|?>\Z")
# OpenAI's legacy fine-tuning files end a prompt with a separator, and a completion with a stop sequence.
_LEGACY_MARKERS = {"user": r"\s(?:###|===|->)\Z", "assistant": r"(?:\sEND|\sSTOP|###|<END>)\Z"}


def remove_notice(speaker: str, text: str, context: ReadContext) -> str:
    """Return what the person typed in a chat app's message: all of it, the caption under a placeholder, or nothing."""
    first_line, _, caption = text.strip().partition("\n")
    subject = next((name for name in (speaker, *speaker.split()[:1]) if first_line.startswith(f"{name} ")), None)
    variants = [first_line.strip(), f"You{first_line.removeprefix(subject)}"] if subject else [first_line.strip()]
    pattern = _NOTICE_PATTERNS[context.format]
    if first_line and (len(first_line) > 300 or not any(re.fullmatch(pattern, variant) for variant in variants)):
        return text
    context.count_skipped(NOTICE)
    return caption


def clean_turns(turns: Turns, context: ReadContext, keep_private: bool) -> Conversation:
    """Turn what a reader found into an optional system message and whole exchanges. Count all that is removed."""
    if context.format in _PERSONAL_FORMATS and not keep_private:
        turns = [(role, scrub_text(text, context.left_out)) for role, text in turns]
    is_legacy = len(turns) == 2 and turns[0][1].rstrip().endswith("\n###")
    is_legacy |= context.has_legacy_markers
    if turns and not is_legacy and (conversation := _convert_regular_turns(turns)):
        return conversation
    if context.format not in CHAT_APPS:  # there, people typed every character
        turns = _remove_markers(turns, is_legacy, context)
    return clean_conversation(turns, context.left_out)


def _convert_regular_turns(turns: Turns) -> Conversation | None:
    """The fast path, which sets the reading speed: return the conversation if stripping is all that it needs."""
    roles, raw_texts = zip(*turns, strict=True)
    texts = list(map(str.strip, raw_texts))
    joined = "".join(texts)
    expected_roles = ("system",) * (len(roles) % 2) + ("user", "assistant") * (len(roles) // 2 or 1)
    may_have_marker = "<" in joined or "[" in joined
    if roles != expected_roles or not all(texts) or len(joined) > MAX_MESSAGE_LENGTH or may_have_marker:
        return None
    if not joined.isascii() and joined.encode(errors="ignore").decode() != joined:  # it has a lone surrogate
        return None
    return list(map(tuple.__new__, repeat(Message), zip(roles, texts, strict=True)))  # much faster than Message()


def _remove_markers(turns: Turns, is_legacy: bool, context: ReadContext) -> Turns:
    cleaned = []
    for role, original in turns:
        text = original.strip()
        if (text.startswith(("<", "[")) or text.endswith((">", "]"))) and not _STRIKETHROUGH.search(text):
            text = _TEMPLATE_MARKERS.sub("", text).strip()
        if is_legacy and role in _LEGACY_MARKERS:
            text = re.sub(_LEGACY_MARKERS[role], "", text)
        if role == "assistant":
            text = _ANSWER_TAGS.sub(r"\2", _REASONING.sub("", text))
        context.count_skipped("template marker or reasoning block", text != original.strip())
        cleaned.append((role, text))
    return cleaned
