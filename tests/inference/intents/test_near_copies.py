"""A near copy of a training utterance, with its keyword replaced, gets a suggestion instead of an answer."""

import json

import pytest

import chatling
from chatling import Bot

SHEETS = {
    "English": {
        "Is the bread gluten free?": "Yes, all our bread is gluten free.",
        "Do you have vegetarian food?": "Yes, several dishes every day.",
        "When do you open?": "At seven in the morning.",
        "Are you open on Sunday?": "Yes, from nine to one.",
        "What is your e-mail address?": "Write to hello@crumb.example.",
        "Do you ship to Austria?": "Yes, for ten euros.",
        "What time is check-in?": "From three.",
        "Is the office on floor 2?": "Yes, next to the lift.",
        "Do you accept PayPal?": "Yes, and Mastercard.",
        "Are pets allowed?": "Only on a lead.",
        "How do I cancel my order?": "Use the form in your account.",
    },
    "Spanish": {
        "¿Abren los domingos?": "Sí, de nueve a una.",
        "¿El pan es sin gluten?": "Sí, todo nuestro pan.",
        "¿A qué hora abren?": "A las siete.",
        "¿Cuál es su dirección de correo?": "hola@miga.example",
    },
    "Chinese": {
        "你们周日开门吗？": "开，九点到一点。",
        "你们送货到上海吗？": "送，运费十元。",
        "哪里可以停车？": "店后面。",
    },
}


@pytest.fixture(scope="module")
def bots(tmp_path_factory):
    directory = tmp_path_factory.mktemp("near-copies")
    for language, sheet in SHEETS.items():
        chatling.train(list(sheet.items()), directory / language, style="faq", steps=1, device="cpu")
    return {language: Bot.from_pretrained(directory / language) for language in SHEETS}


@pytest.mark.parametrize(
    ("language", "message", "utterance"),
    [
        ("English", "Is the bread nut free?", "Is the bread gluten free?"),
        ("English", "is your bread sugar free", "Is the bread gluten free?"),
        ("English", "does your bread have nuts in it", "Is the bread gluten free?"),
        ("English", "Do you have vegan food?", "Do you have vegetarian food?"),
        ("English", "When do you close?", "When do you open?"),
        ("English", "Are you open on Monday?", "Are you open on Sunday?"),
        ("English", "Hi, is the shop open on Monday?", "Are you open on Sunday?"),
        ("English", "What is your address?", "What is your e-mail address?"),
        ("English", "can you deliver to Australia", "Do you ship to Austria?"),
        ("English", "What time is check-out?", "What time is check-in?"),
        ("English", "Is the office on floor 3?", "Is the office on floor 2?"),
        ("Spanish", "¿Abren los lunes?", "¿Abren los domingos?"),
        ("Spanish", "¿El pan es sin sal?", "¿El pan es sin gluten?"),
        ("Spanish", "¿A qué hora cierran?", "¿A qué hora abren?"),
        ("Spanish", "¿Cuál es su dirección?", "¿Cuál es su dirección de correo?"),
        ("Chinese", "你们周一开门吗？", "你们周日开门吗？"),
        ("Chinese", "你们送货到北京吗？", "你们送货到上海吗？"),
    ],
)
def test_a_replaced_keyword_gets_a_suggestion(bots, language, message, utterance):
    reply = bots[language].reply(message)
    assert reply.declined and reply.suggestions[0] == utterance


@pytest.mark.parametrize(
    ("language", "message", "utterance"),
    [
        ("English", "are you open on sundays", "Are you open on Sunday?"),  # an ending
        ("English", "are you open on sundy", "Are you open on Sunday?"),  # a typo
        ("English", "How do I cancel my purchase?", "How do I cancel my order?"),  # a synonym
        ("English", "Are dogs allowed?", "Are pets allowed?"),  # a more specific word
        ("English", "Do you take PayPal?", "Do you accept PayPal?"),  # a function word
        ("English", "Do you accept Mastercard?", "Do you accept PayPal?"),  # a word of the response
        ("English", "what's your email address", "What is your e-mail address?"),
        ("Spanish", "abren el domingo", "¿Abren los domingos?"),
        ("Chinese", "周日开门吗", "你们周日开门吗？"),
    ],
)
def test_a_paraphrase_is_answered(bots, language, message, utterance):
    assert bots[language].reply(message).text == SHEETS[language][utterance]


def test_a_word_that_varies_among_the_utterances_is_no_keyword():
    pairs = [(f"what is the weather in {city}", "Look outside.") for city in ("Paris", "Oslo", "Lima", "Cairo")]
    bot = chatling.train([*pairs, *SHEETS["English"].items()], steps=1, device="cpu")
    assert bot.reply("what is the weather in Nairobi").text == "Look outside."


def test_the_saved_classifier_holds_no_word_of_an_utterance(tmp_path):
    pairs = [("which code", "Ask us."), ("code -4711 for Quillfeather", "Ask us."), ("code 4711 please", "No.")]
    bot = chatling.train([("other code", "No."), *pairs], tmp_path / "bot", style="faq", steps=1, device="cpu")
    classifier = bot.files.selector.classifier
    assert classifier.twins
    saved = json.dumps(classifier.to_settings()).encode() + (tmp_path / "bot/guide.safetensors").read_bytes()
    assert b"4711" not in saved and b"quil" not in saved.lower()


def test_utterances_without_any_keyword_give_a_bot_that_opens(tmp_path):
    chatling.train([("hi", "Yo."), ("please", "Ok.")], tmp_path / "bot", style="faq", steps=1, device="cpu")
    assert Bot.from_pretrained(tmp_path / "bot").reply("hi hi").text == "Yo."
