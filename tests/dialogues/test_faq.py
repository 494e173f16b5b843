"""Lists of answers: Markdown FAQs, Rasa projects, intents with contexts, and data frames."""

import numpy
import pandas
import pytest

from chatling.common.errors import ChatlingError
from chatling.dialogues import Dialogues
from tests.conftest import read_texts

PAIRS = [["Open today?", "Yes, until six."], ["Any buns?", "Two left."]]
(Q1, A1), (Q2, A2) = PAIRS


@pytest.mark.parametrize(
    "content",
    [
        f"# FAQ\n\nWelcome.\n\n## {Q1}\n{A1}\n\n## {Q2}\n\n{A2}\n\n## Licence\n\nMIT\n",
        f"---\ntitle: Help\n---\n## Shop\nAbout us.\n### 1. {Q1} {{#open}}\n{A1}\n\n---\n## Food\n### **{Q2}**\n{A2}",
        f"{Q1}\n---\n{A1}\n\n[Back to top](#faq)\n\n<a name='buns'></a>\n\n{Q2}\n---\n{A2}\n",
        f"## Table of contents\n- [{Q1}](#a)\n\n## [{Q1}](#a)\n{A1}\n## {Q2} ##\n> {A2}\n",
        f"**{Q1}**\n{A1}\n\n**Food**\n\n__{Q2}__\n\n{A2}\n",
        f"- **{Q1}** {A1}\n- **{Q2}**  \n  {A2}\n",
        f"**Q: {Q1}**\n\nA: {A1}\n\n## Food\n\n**Q2. {Q2}**\n**A:** {A2}\n",
        f"###\xa0{Q1}\n{A1}\n###{Q2}\n{A2}\n",
        f"**Q**. {Q1}\n\n**A**. {A1}\n\n**Any\nbuns?**\n{A2}\n\n[shop]: https://example.org\n\n# Contact us\nSo.",
        f"### Q: {Q1}\n{A1}\n### Q: {Q2}\n{A2}\n",
        f"<details>\n<summary><b>{Q1}</b></summary>\n\n{A1}\n</details>\n\nMore:\n\n"
        f"<details><summary>{Q2}</summary>{A2}</details>",
        f"# Bakery\n## Install\nSo.\n## Usage\nSo.\n## Tests\nSo.\n## FAQ\n### {Q1}\n{A1}\n### {Q2}\n{A2}\n## End\nSo.",
    ],
)
def test_markdown(save, content):
    assert read_texts(save("faq.md", content)) == PAIRS


def test_a_markdown_answer_stays_whole(save):
    answer = "So:\n\n```sh\n# why not?\nmake\n```\n\n**Note:** so.\n\n**Stuck?** Ask.\n\n### Mac\n\nUser: me\nBot: you"
    faq = f"## How do I use `make`?\n\n{answer}\n\n## I lost my card\nAsk us.\n\n## {Q2}\n{A2}\n"
    assert read_texts(save("faq.md", faq)) == [["How do I use make?", answer], ["I lost my card", "Ask us."], PAIRS[1]]


def test_markdown_counts_what_is_not_an_answer(save):
    dialogues = Dialogues(save("faq.txt", f"# Help\nWelcome.\n## Who are you?\n## {Q1}\n{A1}\n## {Q2}\n{A2}\n"))
    assert len(list(dialogues)) == dialogues.sheet_exchanges == 2
    assert dialogues.left_out == {"line outside the conversations": 2, "exchange with an empty side": 1}


def test_questions_in_the_replies_of_a_transcript_do_not_make_it_an_faq(save):
    reply = "See:\n\n## Why?\nSo.\n\n## How?\nSo."
    assert read_texts(save("chat.md", f"**User:** Help\n\n**Bot:** {reply}")) == [["Help", reply]]


RASA = {
    "config.yml": "recipe: default.v1\nlanguage: en\n",
    "credentials.yml": "telegram:\n  access_token: s3cret\n",
    "domain.yml": """
version: "3.1"
slots:
  name: {type: text, mappings: [{type: from_entity, entity: person}]}
responses:
  utter_offer: [{text: A bun?, buttons: [{title: "Yes"}]}]
  utter_wrap: [{text: Wrapped.}]
  utter_pay: [{text: One coin.}]
  utter_hours: [{text: Until six.}, {text: Till six.}, {text: SIX, channel: slack}]
  utter_meet: [{text: "Hello, {name}!"}]
  utter_faq/rye: [{text: On Mondays.}]
  utter_pardon: [{text: Pardon?}]
""",
    "data/nlu.yml": """
nlu:
- intent: greet
  examples: |
    - hi
- intent: affirm
  examples: [{text: "yes"}]
- intent: hours
  examples: |
    - open on [Monday](day:mon)?
    - open on [Friday]{"entity": "day"}?
- intent: introduce
  examples: |
    - I am [Ann](person)
    - guess who
- intent: faq/rye
  examples: |
    - any rye?
- intent: order
  examples: |
    - where is my order
""",
    "data/rules.yml": """
rules:
- {rule: a, steps: [{intent: introduce}, {action: utter_meet}]}
- {rule: b, steps: [{intent: order}, {action: utter_pay}, {action: action_find_order}]}
- {rule: c, steps: [{intent: faq}, {action: utter_faq}]}
- {rule: d, steps: [{intent: nlu_fallback}, {action: utter_pardon}]}
- {rule: e, condition: [{active_loop: form}], steps: [{intent: greet}, {action: utter_pay}]}
stories:
- story: buys
  steps: [{intent: greet}, {action: utter_offer}, {intent: affirm}, {action: utter_wrap}, {action: utter_pay}]
- story: asks
  steps: [{intent: greet}, {action: utter_offer}, {intent: hours}, {action: utter_hours}]
""",
    "tests/test_stories.yml": "stories:\n- {story: t, steps: [{intent: greet}, {action: utter_pay}]}\n",
}


def test_rasa(save, tmp_path):
    for name, content in RASA.items():
        save(name, content)
    assert read_texts(tmp_path) == [
        ["I am {name}", "Hello, {name}!"],
        ["hi", "A bun?"],
        ["hi", "A bun?", "yes", "Wrapped.\nOne coin."],
        ["hi", "A bun?", "open on {day}?", "Until six."],
        ["hi", "A bun?", "open on {day}?", "Till six."],
        ["any rye?", "On Mondays."],
        ["open on {day}?", "Until six."],
        ["open on {day}?", "Till six."],
    ]
    assert read_texts([tmp_path / "domain.yml", tmp_path / "data"]) == read_texts(tmp_path)
    dialogues = Dialogues(tmp_path)
    list(dialogues)
    assert (dialogues.fallback, dialogues.sheet_exchanges) == ("Pardon?", dialogues.exchanges)
    assert dialogues.left_out["custom action or form, and the rest of its story"] == 1
    assert dialogues.left_out["exchange whose response has a slot that the user has not filled"] == 1
    for part in ("domain.yml", "data/nlu.yml", "data"):
        with pytest.raises(ChatlingError, match=r"Rasa project.*whole directory"):
            read_texts(tmp_path / part)


def test_two_rasa_projects_stay_apart(save, tmp_path):
    for shop, (question, answer) in zip("ab", PAIRS, strict=True):
        save(f"{shop}/domain.yml", f"responses:\n  utter_a:\n  - text: {answer}\n")
        save(f"{shop}/data/nlu.yml", f"nlu:\n- intent: a\n  examples: |\n    - {question}\n")
        save(f"{shop}/data/rules.yml", "rules:\n- steps: [{intent: a}, {action: utter_a}]\n")
    assert read_texts(tmp_path) == PAIRS


def save_story(save, step_count):
    indices = range(step_count)
    save("domain.yml", "responses:\n" + "".join(f"  utter_{i}: [{{text: reply {i}}}]\n" for i in indices))
    save("nlu.yml", "nlu:\n" + "".join(f"- {{intent: i{i}, examples: '- ask {i}'}}\n" for i in indices))
    steps = "".join(f"  - intent: i{i}\n  - action: utter_{i}\n" for i in indices)
    return save("stories.yml", f"flows: {{pay: {{description: Take payment}}}}\nstories:\n- steps:\n{steps}").parent


def test_a_long_rasa_story_gives_linear_output(save):
    short, long = (read_texts(save_story(save, step_count)) for step_count in (50, 500))
    assert sum(map(len, long)) <= 10 * sum(map(len, short))
    assert max(long, key=len)[-2:] == ["ask 499", "reply 499"]
    assert max(map(len, long)) == 1000


def test_rasa_flows_are_reported(save):
    dialogues = Dialogues(save_story(save, 2))
    list(dialogues)
    assert dialogues.left_out == {'text in unused fields or columns: "flows.pay.description"': 1}


def test_rasa_checkpoints_continue_each_opening_story_and_may_loop(save, tmp_path):
    save_story(save, 3)
    stories = [[{"intent": f"i{i}"}, {"action": f"utter_{i}"}, {"checkpoint": "c"}] for i in range(3)]
    stories[2].insert(0, {"checkpoint": "c"})
    save("stories.yml", {"stories": [{"steps": steps} for steps in stories]})
    assert [chat[::2] for chat in read_texts(tmp_path) if len(chat) > 2] == [["ask 0", "ask 2"], ["ask 1", "ask 2"]]


@pytest.mark.parametrize("separator", ["\n", ""])
def test_many_details_blocks(save, separator):
    pairs = [[f"Question {i}?", f"Answer {i}."] for i in range(300)]
    blocks = [f"<details><summary>{question}</summary>{answer}</details>" for question, answer in pairs]
    assert read_texts(save("faq.md", separator.join(blocks))) == pairs


def test_nested_context_keys():
    intents = [
        {"intent": "bun", "text": ["a bun"], "responses": ["Iced?"], "context": {"in": "", "out": "bun"}},
        {"intent": "iced", "text": ["yes"], "responses": ["Done."], "context": {"in": "bun", "out": ""}},
    ]
    assert read_texts({"intents": intents}) == [["a bun", "Iced?"], ["a bun", "Iced?", "yes", "Done."]]


def test_a_long_chain_of_contexts_is_refused():
    chain = [{"q": "a", "a": "b", "context_filter": str(i or ""), "context_set": str(i + 1)} for i in range(200)]
    with pytest.raises(ChatlingError, match="limit of 100"):
        read_texts(chain)


def test_contexts_become_conversations():
    intents = [
        {"tag": "size", "patterns": ["big"], "responses": ["Done."], "context_filter": "size", "context_set": "bun"},
        {"tag": "bun", "patterns": ["a bun", "bun"], "responses": ["Iced?", "Icing?"], "context_set": "bun"},
        {"tag": "yes", "patterns": "yes", "responses": "Size?", "context_filter": "bun", "context_set": "size"},
        {"tag": "lost", "patterns": ["no"], "responses": ["Fine."], "context_filter": "tea"},
        {"tag": "bye", "patterns": ["bye"], "responses": ["Bye."], "context_filter": "", "context_set": ""},
    ]
    found = read_texts({"intents": intents})
    assert found[0] == ["a bun", "Iced?", "yes", "Size?", "big", "Done."]
    assert ["bun", "Icing?", "yes", "Size?"] in found
    assert [*found[0], "yes", "Size?"] in found
    assert {conversation[0] for conversation in found} == {"a bun", "bun", "bye"}
    dialogues = Dialogues(intents)
    list(dialogues)
    assert dialogues.left_out == {'intent whose context "tea" is never set': 1}


ROWS = [*PAIRS, ["Unanswered?", None]]
FRAMES = {
    "named": pandas.DataFrame(ROWS, columns=["question", "answer"]),
    "unnamed": pandas.DataFrame(ROWS),
    "spaces": pandas.DataFrame(ROWS, columns=["User Input", "Bot Response"], index=[7, 8, 9]).convert_dtypes(),
    "unknown": pandas.DataFrame(ROWS, columns=["heard", "said"]),
}
VIEWS = {
    "frame": lambda frame: frame,
    "tuples": lambda frame: frame.itertuples(),
    "no index": lambda frame: frame.itertuples(index=False),
    "plain tuples": lambda frame: frame.itertuples(name=None),
    "values": lambda frame: frame.values,
    "rows": lambda frame: list(frame.values),
    "strings": lambda frame: frame.dropna().to_numpy(str),
    "zipped strings": lambda frame: zip(*frame.dropna().to_numpy(str).T, strict=True),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("frame", FRAMES)
def test_a_data_frame(frame, view):
    found = read_texts(VIEWS[view](FRAMES[frame]))
    assert found == PAIRS
    assert {type(text) for pair in found for text in pair} == {str}


def test_a_data_frame_with_more_columns():
    frame = pandas.DataFrame({"id": [1, 2], "answer": [A1, A2], "topic": ["x", "y"], "question": [Q1, Q2]})
    assert read_texts(frame) == read_texts(frame.itertuples()) == read_texts(frame.set_index("question")) == PAIRS
    assert read_texts(frame.to_records()) == read_texts(frame.values, columns=(4, 2)) == PAIRS
    with pytest.raises(ChatlingError, match="--columns 4,2"):
        read_texts(frame.values)
    with pytest.raises(ChatlingError, match="text was expected"):
        read_texts(frame.iterrows())
    messages = numpy.array([{"role": "user", "content": Q1}, {"role": "assistant", "content": A1}])
    assert read_texts(pandas.DataFrame({"messages": [messages]})) == PAIRS[:1]


def test_a_data_frame_of_turns():
    frame = pandas.DataFrame({"role": ["user", "assistant"] * 2, "content": [Q1, A1, Q2, A2]})
    assert read_texts(frame) == read_texts(frame.itertuples(index=False)) == [[Q1, A1, Q2, A2]]
    with pytest.raises(ChatlingError, match="speaker"):
        read_texts(frame.values)
