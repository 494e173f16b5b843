"""Bots trained on scripts: contexts, slots and persistent contexts."""

import json

import pytest

import chatling
from chatling import Bot, ChatlingError, Dialogues
from chatling.common.messages import parse_prompt
from chatling.pretrained.private import get_private_directory
from chatling.training.faq.script import build_script
from chatling.training.faq.summary import describe_script
from tests.conftest import ROOT, SHOP_PAIRS, make_chat

MINIMAL_TRAINING = {"steps": 2, "width": 16, "device": "cpu"}  # enough wherever the script leaves one reply possible
FERRY = ROOT / "examples/ferry.txt"
WEATHER, SAFETY = "how is the weather?", "is the ferry safe?"
DECLINED = None


def get_last_reply(bot, *questions):
    texts = []
    for question in questions:
        reply = bot.reply(make_chat(*texts, question), seed=0)
        texts += [question, reply.text]
    return DECLINED if reply.declined else reply.text


@pytest.fixture(scope="module")
def ferry(tmp_path_factory):
    chatling.train(FERRY, directory := tmp_path_factory.mktemp("ferry") / "bot", **MINIMAL_TRAINING)
    return Bot.from_pretrained(directory)


@pytest.mark.parametrize(
    ("questions", "expected"),
    [
        (["yes"], DECLINED),
        ([WEATHER, "yes"], DECLINED),
        (["I need a ticket", "yes"], "Here is your ticket. Keep it dry."),
        (["I need a ticket", "ok"], "Here is your ticket. Keep it dry."),  # taught only for the rod
        (["can I fish here?", "no thanks"], "More for the herons, then."),
        (["I need a ticket", WEATHER, "yes"], "Here is your ticket. Keep it dry."),
        (["I need a ticket", WEATHER, SAFETY, WEATHER, "yes"], DECLINED),
        (["I need a ticket", "no", "yes"], DECLINED),
        (["I need a ticket", "hello", "yes"], DECLINED),
        (["I need a ticket", "can I fish here?", "yes"], "Take it, and bring it back."),
        (["another one"], DECLINED),
        (["tell me a joke", "haha", "another one"], "What lies on the river bed and twitches? A nervous wreck."),
        (["take me across"], "No ticket, no crossing."),
        (["I need a ticket", "no", "take me across"], "No ticket, no crossing."),
        (["can I fish here?", "yes", "take me across"], "No ticket, no crossing."),
        (["I need a ticket", "yes", *[WEATHER] * 60, "let's cross the river"], "Hold on to the rail. Off we go!"),
    ],
)
def test_a_follow_up_needs_its_context(ferry, questions, expected):
    assert get_last_reply(ferry, *questions) == expected


@pytest.mark.parametrize(
    ("questions", "name"),
    [
        (["my name is Zephyr"], "Zephyr"),
        (["I'm Zoë"], "Zoë"),
        (["call me R2D2!"], "R2D2"),
        (["My name is Jean de la Fontaine."], "Jean de la Fontaine"),
        (["hi, call me Dr. Who"], "Dr. Who"),
        (["call me 李明"], "李明"),
        (["call me Ana, if you like"], "Ana"),
        (["Ana is my name"], "Ana"),
        (["hello", "mary jane"], "mary jane"),
        (["hello", "It's Bob"], "Bob"),
        (["hello", "007"], "007"),
        (["I'm Ana", WEATHER, "call me Bea"], "Bea"),
        (["call me Ana Ticket"], "Ana Ticket"),  # a word that the script has too
        (["I'm Ana", "I'm cold", "I'm so cold", "I'm hungry", "I'm going to Rome"], "Ana"),
        (["call me <end>x"], "<end>x"),
    ],
)
def test_a_name_is_repeated_and_remembered(ferry, questions, name):
    assert get_last_reply(ferry, *questions, "who am I?") == f"You are {name}. I never forget a passenger."


@pytest.mark.parametrize(
    "questions",
    [
        [],
        ["I'm cold"],
        ["Zephyr"],
        ["my name is"],
        ["my dog's name is Rex"],
        ["hello", "no"],
        ["hello", WEATHER],
        ["hello", "is Bob there?"],
    ],
)
def test_a_name_is_not_extracted_from_other_messages(ferry, questions):
    assert get_last_reply(ferry, *questions, "who am I?") == "You haven't told me your name."
    assert get_last_reply(ferry, *questions, "bye") == "Fair winds, stranger."


def test_an_intent_without_slots_ignores_a_matching_pattern(ferry):
    prompt = make_chat("I'm leaving, goodbye and see you later")
    assert ferry.reply(prompt, fallback=False).text == "Fair winds, stranger."


def test_several_slots_outlast_the_context_window(ferry):
    opening = ["I'm Ana", "I'm on my way to São Paulo", *[SAFETY] * 40]
    assert get_last_reply(ferry, *opening, "where am I going?") == "To São Paulo, you said."
    assert get_last_reply(ferry, *opening, "bye") == "Fair winds, Ana."


@pytest.mark.usefixtures("minimal_distillation")
def test_a_script_in_spanish():
    bot = chatling.train(ROOT / "tests/scripts/panaderia.txt", **MINIMAL_TRAINING)
    assert get_last_reply(bot, "hola", "Íñigo", "quiero pan", "12", "claro") == "Pedido confirmado: 12 barras."
    assert get_last_reply(bot, "hola", "Íñigo", "quiero pan", "12", "claro", "adiós") == "¡Hasta pronto, Íñigo!"
    assert get_last_reply(bot, "quiero pan", "dos", "no", "sí") is DECLINED
    assert get_last_reply(bot, "soy celíaco", "¿sabes mi nombre?") == "Aún no me lo has dicho."


@pytest.mark.usefixtures("minimal_distillation")
def test_a_script_in_chinese():
    data = [
        make_chat("我叫{名字}", "你好，{名字}！", "我是谁？", "你是{名字}。"),
        make_chat("我是谁？", "我还不知道。"),
    ]
    bot = chatling.train(
        [*data, make_chat("今天天气怎么样", "晴天。"), make_chat("谢谢", "不客气。")], **MINIMAL_TRAINING
    )
    assert get_last_reply(bot, "我叫王小明。", "谢谢", "我是谁？") == "你是王小明。"


@pytest.mark.usefixtures("minimal_distillation")
def test_yes_cancels_an_order_only_when_that_was_asked():
    for line in ("Are you sure?", "Are you sure? This cannot be undone.", "Please confirm."):
        data = [
            make_chat("cancel my order", line, "yes", "Cancelled."),
            make_chat("cancel my order", line, "no", "Kept."),
        ]
        bot = chatling.train(data, **MINIMAL_TRAINING)
        assert get_last_reply(bot, "cancel my order", "yes") == "Cancelled."
        assert get_last_reply(bot, "yes") is get_last_reply(bot, "cancel my order", "no", "yes") is DECLINED


@pytest.mark.usefixtures("minimal_distillation")
def test_a_persistent_context_skips_digressions_and_can_be_reverted():
    take, drop, look = ("take the sword", "Taken."), ("drop the sword", "Dropped."), ("look around", "A cave.")
    attack = "attack the troll"
    data = [
        make_chat(attack, "With what?"),
        make_chat(*look),
        make_chat(*drop),
        make_chat(*take, *look, attack, "You win."),
    ]
    bot = chatling.train([*data, make_chat(*take, *drop, attack, "With what?")], **MINIMAL_TRAINING)
    assert get_last_reply(bot, take[0], attack) == get_last_reply(bot, take[0], drop[0], take[0], attack) == "You win."
    assert (
        get_last_reply(bot, look[0], attack) == get_last_reply(bot, take[0], drop[0], look[0], attack) == "With what?"
    )


@pytest.mark.usefixtures("minimal_distillation")
def test_adjacent_slots_and_braces_that_stay_text():
    order = make_chat("a {size} {topping} pizza", "One {size} pizza with {topping}. {enjoy}")
    bot = chatling.train(
        [order, make_chat("show me json", '{"size": 1} or {size}'), *map(list, SHOP_PAIRS)], **MINIMAL_TRAINING
    )
    assert get_last_reply(bot, "a huge blue cheese pizza") == "One huge pizza with blue cheese. {enjoy}"
    assert get_last_reply(bot, "a huge ham pizza", "show me json") == '{"size": 1} or {size}'


@pytest.mark.usefixtures("minimal_distillation")
def test_slots_are_mined_from_stories_without_placeholders():
    trips = [("rome", "two"), ("oslo", "four"), ("new york", "six"), ("lima", "two")]
    data = [
        make_chat(f"fly me to {city}", "How many?", f"we are {n}", f"Booked: {n} seats, {city}.") for city, n in trips
    ]
    bot = chatling.train(data, **MINIMAL_TRAINING)
    assert get_last_reply(bot, "fly me to cape town", "we are nine") == "Booked: nine seats, cape town."
    assert chatling.evaluate(bot, data).right == 8


@pytest.mark.usefixtures("minimal_distillation")
def test_a_list_of_answers_has_no_slots():
    data = [(f"do you sell {thing}", f"Yes, we sell {thing}.") for thing in ("rye", "buns", "tarts", "pies")]
    bot = chatling.train(
        [*(make_chat(*pair) for pair in data), make_chat("joke", "Ha.", "more", "Ho.")], **MINIMAL_TRAINING
    )
    assert "guns" not in bot.reply("do you sell guns", fallback=False).text


def test_the_weights_alone_learn_to_copy_and_to_branch():
    data = [
        make_chat("call me {name}", "Hi {name}!", "who am I?", "You are {name}."),
        make_chat("who am I?", "No idea."),
    ]
    data += [make_chat("tea", "Milk?", "yes", "White."), make_chat("cake", "Cream?", "yes", "Topped.")]
    bot = chatling.train(data, steps=500, batch_tokens=1024, width=64, context=64, device="cpu")
    names = ["Ana", "Boris", "Kim", "Pedro", "Lena", "Omar", "Tess", "Hugo", "Nadia", "Felix"]
    prompts = [make_chat(f"call me {name}", f"Hi {name}!", "tea", "Milk?", "who am I?") for name in names]
    replies = [bot.reply(prompt, raw=True, temperature=0).text for prompt in prompts]
    assert sum(text == f"You are {name}." for text, name in zip(replies, names, strict=True)) >= 7
    assert bot.reply(make_chat("cake", "Cream?", "yes"), raw=True, temperature=0).text == "Topped."
    assert bot.reply(make_chat("tea", "Milk?", "who am I?"), raw=True, temperature=0).text == "No idea."


@pytest.mark.usefixtures("minimal_distillation")
def test_eval_asks_with_new_slot_values_and_the_real_history(ferry):
    scores = chatling.evaluate(ferry, FERRY)
    assert scores.right == scores.exchanges
    without_slots = chatling.train([("my name is Ana", "Welcome aboard, Ana."), (WEATHER, "Fog.")], **MINIMAL_TRAINING)
    assert chatling.evaluate(without_slots, [make_chat("my name is {name}", "Welcome aboard, {name}.")]).right == 0
    wrong_name = make_chat("I'm Ana", "Welcome aboard, Ana.", "bye", "Fair winds, Bea.")
    assert chatling.evaluate(ferry, [wrong_name]).wrong == 1


def test_a_bot_trained_without_system_messages_ignores_them(shop_directory):
    from transformers import AutoTokenizer

    bot, hf_tokenizer = Bot.from_pretrained(shop_directory), AutoTokenizer.from_pretrained(shop_directory)
    plain = make_chat("hello", "Hi", "bye")
    with_system = [{"role": "system", "content": "You are a helpful assistant. " * 200}, *plain]
    assert bot.encode_prompt(parse_prompt(with_system), room=50) == bot.encode_prompt(parse_prompt(plain), room=50)
    assert hf_tokenizer.apply_chat_template(with_system) == hf_tokenizer.apply_chat_template(plain)


@pytest.mark.usefixtures("minimal_distillation")
def test_slots_need_a_lossless_tokenizer():
    with pytest.raises(ChatlingError, match="classic tokenizer cannot spell"):
        chatling.train(FERRY, tokenizer="classic", **MINIMAL_TRAINING)


@pytest.mark.usefixtures("minimal_distillation")
def test_teaching_a_follow_up_and_a_slot(tmp_path):
    chatling.train(FERRY, tmp_path, **MINIMAL_TRAINING)
    chatling.teach(
        tmp_path, make_chat("I need a ticket", "Three shells to cross. Do you want a ticket?", "no"), "Pity, {name}."
    )
    bot = Bot.from_pretrained(tmp_path)
    assert get_last_reply(bot, "I'm Ana", "what is the fare?", "no") == "Pity, Ana."
    assert get_last_reply(bot, "can I fish here?", "no") == "More for the herons, then."
    assert json.loads((get_private_directory(tmp_path) / "taught.jsonl").read_text())["messages"][-2]["content"] == "no"


def test_the_summary_lists_slots_and_branches():
    lines = "\n".join(describe_script(list(Dialogues(FERRY))))
    assert '{place}: given in "I\'m going to {place}", repeated in "{place}! I hear' in lines
    assert 'any time after "Here is your ticket. Keep it dry.": "take me across" -> "Hold on' in lines
    assert "Conflicting" not in lines


@pytest.mark.usefixtures("minimal_distillation")
def test_an_unrepeated_slot_and_an_emoticon_that_is_no_question():
    data = [make_chat("my name is {name}", "Welcome ;)"), make_chat("tea", "Milk?", "yes", "White.")]
    assert get_last_reply(chatling.train(data[:1], **MINIMAL_TRAINING), "my name is Ana") == "Welcome ;)"
    assert get_last_reply(chatling.train(data, **MINIMAL_TRAINING), "tea", "my name is Ana", "yes") == "White."


@pytest.mark.usefixtures("minimal_distillation")
def test_an_order_with_two_slots_that_can_be_refused_and_cancelled():
    bot = chatling.train(ROOT / "tests/scripts/pizza.txt", **MINIMAL_TRAINING)
    order, where, none = ["can I get a pizza", "ham and pineapple"], "where is my order?", "You have no order with us."
    for address in ("12 Mill Lane, Oxford", "Flat 3, 10 Rue de la Paix"):
        assert get_last_reply(bot, *order, address, "yes", "hello", where) == f"It is on the way to {address}."
    assert get_last_reply(bot, *order, "5 Elm Road", "no", where) == none
    assert get_last_reply(bot, *order, "5 Elm Road", "yes", "cancel my order", "yes", where) == none
    assert get_last_reply(bot, "what are your hours?") == "Noon to midnight."
    assert get_last_reply(bot, "my email is jo.b+x@mail.example.com") == "I'll write to jo.b+x@mail.example.com."


CANCEL = [
    make_chat("cancel my order", "Are you sure?", "yes", "Cancelled."),
    *(make_chat(*pair) for pair in SHOP_PAIRS[::8]),
]


@pytest.mark.parametrize(
    ("new", "after_cancelling"),
    [
        (make_chat("cancel my order", "Do you really want to?"), "Cancelled."),
        (make_chat("cancel my order", "Orders are final."), DECLINED),
        (make_chat("newsletter", "Shall I sign you up?", "yes", "Signed up."), "Cancelled."),
    ],
)
@pytest.mark.usefixtures("minimal_distillation")
def test_a_warm_start_keeps_follow_ups_in_their_contexts(new, after_cancelling):
    bot = chatling.train([new], start=chatling.train(CANCEL, **MINIMAL_TRAINING), steps=2)
    assert get_last_reply(bot, "cancel my order", "yes") == after_cancelling
    assert get_last_reply(bot, "yes") is DECLINED


def test_a_correction_inherits_follow_ups_and_preserves_other_system_messages():
    shops = [
        [{"role": "system", "content": city}, *make_chat("hours", f"Nine, in {city}.")] for city in ("Rome", "Oslo")
    ]
    corrections = [make_chat("cancel my order", "Really?"), [shops[0][0], *make_chat("hours", "Eight.")]]
    examples = build_script([list(Dialogues(CANCEL + shops))], list(Dialogues(corrections))).examples
    assert "Really?" in {str(example.context) for example in examples if str(example.response) == "Cancelled."}
    hours = {example.system: str(example.response) for example in examples if str(example.utterance) == "hours"}
    assert hours == {"Rome": "Eight.", "Oslo": "Nine, in Oslo."}


@pytest.mark.usefixtures("minimal_distillation")
def test_splitting_a_list_keeps_slots_and_follow_ups_with_their_contexts():
    texts = [text for thing in ("rye", "oat", "spelt") for text in (f"do you sell {thing}", f"We sell {thing}.")]
    texts += [
        "call me {name}",
        "Hi {name}!",
        "cancel my order",
        "Sure? It is final.",
        "yes",
        "Gone.",
        "parking",
        "Free.",
    ]
    bot = chatling.train([make_chat(*texts)], **MINIMAL_TRAINING)
    assert "guns" not in bot.reply("do you sell guns", fallback=False).text
    assert [get_last_reply(bot, text) for text in ("parking", "call me Ana", "yes")] == ["Free.", "Hi Ana!", DECLINED]
    assert get_last_reply(bot, "cancel my order", "yes") == "Gone."


@pytest.mark.usefixtures("minimal_distillation")
def test_answers_in_whole_sentences_stay_with_their_question():
    answers = {"yes I am sure": "Cancelled.", "no keep my order": "Kept.", "what will it cost": "Nothing."}
    bot = chatling.train(
        [make_chat("cancel it", "Are you sure?", *pair) for pair in answers.items()], **MINIMAL_TRAINING
    )
    assert get_last_reply(bot, "yes I am sure") is DECLINED
    assert get_last_reply(bot, "cancel it", "yes I am sure") == "Cancelled."


@pytest.mark.usefixtures("minimal_distillation")
def test_questions_about_braces_keep_their_own_answers():
    pairs = [("what does {id} mean?", "The row number."), ("what does {slug} mean?", "The short title.")]
    bot = chatling.train([*pairs, ('is f"{x} + {x}" valid?', "Yes: {x} twice.")], **MINIMAL_TRAINING)
    assert [(question, bot.reply(question).text) for question, _ in pairs] == pairs
    assert bot.reply('is f"{x} + {x}" valid?').text == "Yes: {x} twice."


@pytest.mark.usefixtures("minimal_distillation")
def test_utterances_that_differ_only_in_case_share_their_follow_ups():
    data = [make_chat("tea", "Milk?", "Yes!", "White."), make_chat("cake", "Cream?", "yes", "Topped.")]
    assert get_last_reply(chatling.train(data, **MINIMAL_TRAINING), "tea", "yes") == "White."


@pytest.mark.usefixtures("minimal_distillation")
def test_one_pattern_fills_the_slot_that_was_asked_for():
    story = make_chat("a flight", "From where?", "it's {origin}", "To where?", "it's {goal}", "{origin} to {goal}.")
    bot = chatling.train([story], **MINIMAL_TRAINING)
    assert get_last_reply(bot, "a flight", "it's Rome", "it's New York") == "Rome to New York."


@pytest.mark.usefixtures("minimal_distillation")
def test_an_earlier_response_decides_between_two_follow_ups():
    offer = ("a friend", "Need a light?", "yes")
    data = [make_chat("ring", "Who rings?", *offer, "A lamp."), make_chat("knock", "Who knocks?", *offer, "A torch.")]
    bot = chatling.train(data, **MINIMAL_TRAINING)
    assert [get_last_reply(bot, start, "a friend", "yes") for start in ("ring", "knock")] == ["A lamp.", "A torch."]
