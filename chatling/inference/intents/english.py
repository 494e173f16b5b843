"""Word lists, since forty utterances are too few to learn them from. Saved classifiers depend on them."""

from collections.abc import Iterable

from chatling.common.text import split_words

STOP_WORDS = frozenset(
    split_words(
        """
        a an the this that these those any some there what which how please
        I I'm I've I'd me my mine we us our you your he she it its they them their
        am is are was were be been do does did have has had can could will would should may might
        to of in on at for from with by about as and or but if so
        just really actually exactly very quite again now ever also even still then too
        """
    )
)
ENGLISH_NEGATIONS = frozenset(
    split_words("not no never don't doesn't didn't isn't aren't wasn't can't cannot won't shouldn't haven't hasn't")
)
OTHER_NEGATIONS = frozenset(split_words("no nunca não pas jamais nicht kein keine niet не 不 没 别"))
NEGATIONS = ENGLISH_NEGATIONS | OTHER_NEGATIONS

# "a", "me" and "was" are left out, since other languages have them too.
_ONLY_ENGLISH = frozenset(
    split_words("the you your my what how can does are have there where when which with it and this")
)


def is_english(texts: Iterable[str]) -> bool:
    words = [word for text in texts for word in split_words(text)]
    return sum(word in _ONLY_ENGLISH for word in words) > 0.08 * len(words)
