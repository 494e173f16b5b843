"""The classifier on its directory: questions in, intents and confidences out."""

import json
from random import Random

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from chatling import ChatlingError
from chatling.common.options import Training
from chatling.inference.intents import features
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.encoder import ENGLISH_ENCODER
from chatling.inference.intents.twins import find_excluded_intents
from chatling.training.faq.distill import Distiller
from chatling.training.faq.fit import fit_classifier
from chatling.training.faq.models import IntentTexts
from tests.conftest import ROOT, SHOP


def make_intents(sheet):
    return [IntentTexts(questions, [reply], []) for reply, questions in sheet.items()]


def fit_intents(intents, **options):
    return fit_classifier(intents, Training(**options), lambda jobs: [job() for job in jobs])


def predict_intents(classifier, *questions):
    return classifier.score_texts(questions).scores.argmax(1).tolist()


@pytest.fixture(scope="module")
def shop():
    return fit_intents(make_intents(SHOP))


def test_paraphrases_get_their_intent_and_nonsense_is_declined(shop):
    classifier, calibration = shop
    texts = ["what time do you open?", "HOW MUCH IS THE BREAD", "do you delivr", "几点开门呢"]
    assert predict_intents(classifier, *texts) == [0, 2, 3, 7]
    nonsense = classifier.score_texts(["xqzv plmk"])
    assert nonsense.confidences.max() < calibration.threshold
    assert classifier.suggest_intents(nonsense) == []


def test_a_saved_classifier_gives_the_same_scores(shop):
    classifier, _ = shop
    loaded = IntentClassifier.load(classifier.to_tensors(), json.loads(json.dumps(classifier.to_settings())), len(SHOP))
    questions = ["when are you open", "bread", "?", "zzz"]
    np.testing.assert_equal(loaded.score_texts(questions), classifier.score_texts(questions))


def test_a_corrupt_classifier_is_rejected(shop):
    classifier, _ = shop
    tensors = classifier.to_tensors()
    for name, damage in [("topics", lambda x: x + 100), ("starts", lambda x: x[::-1]), ("rarity", lambda x: -x)]:
        with pytest.raises(ValueError):
            IntentClassifier.load(tensors | {name: damage(tensors[name])}, classifier.to_settings(), len(SHOP))


def test_a_format_1_classifier_gives_its_recorded_confidences():
    tensors = load_file(ROOT / "tests/bots/format-1/guide.safetensors")
    classifier = IntentClassifier.load(tensors, {}, len(tensors["follows_up"]))
    cases = json.loads((ROOT / "tests/bots/format-1.json").read_text(encoding="utf-8"))
    confidences = classifier.score_texts([case["question"] for case in cases]).confidences.max(1)
    assert confidences.tolist() == pytest.approx([case["confidence"] for case in cases], abs=1e-3)


def test_huge_words_are_not_cached():
    before = features._hash_short_word.cache_info().misses
    features.extract_features(["x" * 100_000], 1.0)
    assert features._hash_short_word.cache_info().misses == before


def test_fitting_is_deterministic_and_keeps_the_torch_state(shop):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    classifier, calibration = fit_intents(make_intents(SHOP))
    Distiller(make_intents(SHOP), classifier, calibration.threshold).compute_embedding(
        ["open", "bread"], 16, torch.Generator()
    )
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads
    np.testing.assert_equal(classifier.to_tensors(), shop[0].to_tensors())
    assert calibration == shop[1]


def test_distillation_gives_new_utterances_with_labels(shop):
    classifier, calibration = shop
    distiller = Distiller(make_intents(SHOP), classifier, calibration.threshold)
    examples = distiller.augment_and_label([("how much is a loaf", 2)] * 500, Random(0))
    intents = [example.intent for example in examples]
    assert len({example.text for example in examples}) > 300
    assert intents.count(2) > 300 and None in intents
    assert examples[0].probabilities.sum() == pytest.approx(1)


SHEET = {
    "We are open from nine to five.": ["What are your opening hours?"],
    "Coffee and water are fine, in a cup with a lid.": ["Can I bring food and drinks?"],
    "Use the form under My Orders.": ["How do I cancel my order?"],
    "We take Visa, Mastercard and PayPal.": ["Which payment methods do you accept?"],
    "There is a free lot behind the building.": ["Is there parking?"],
    "Ask for a link at the desk.": ["How do I reset my password?"],
    "The café is on the first floor.": ["Where is the café?"],
}
PAIRS = [(questions[0], reply) for reply, questions in SHEET.items()]
FAST_OPTIONS = {"steps": 2, "batch_tokens": 256, "device": "cpu"}


def get_confidence(classifier, question):
    return classifier.score_texts([question]).confidences.max()


def test_a_negation_or_an_unknown_word_lowers_the_confidence():
    classifier, _ = fit_intents(make_intents(SHEET))
    taught = get_confidence(classifier, "How do I cancel my order?")
    assert taught > 0.9
    assert get_confidence(classifier, "How do I not cancel my order?") < 0.6
    assert get_confidence(classifier, "How do I cancel my zeppelin order?") < taught
    assert get_confidence(classifier, "How do I train my dog?") < 0.3


def test_one_intent_does_not_answer_everything():
    classifier, calibration = fit_intents([IntentTexts(["What are your opening hours?"], ["Nine to five."], [])])
    assert get_confidence(classifier, "opening hours") > calibration.threshold
    for question in ("What is the capital of Peru?", "are you a robot", "what are your prices", "qwfp"):
        assert get_confidence(classifier, question) < calibration.threshold


def test_the_words_of_a_response_count_for_any_utterance_count():
    many = ["how can I pay", "payment options", "ways to pay", "what do you accept", "can I pay by card", "cash?"]
    classifier, _ = fit_intents(make_intents(SHOP | {"We take Visa, Mastercard and PayPal.": many}))
    assert predict_intents(classifier, "paypal", "mastercard?") == [len(SHOP)] * 2
    assert classifier.suggest_intents(classifier.score_texts(["is paypal ok"]))[0] == len(SHOP)


def test_a_correction_does_not_take_over_similar_utterances():
    dog = "can i bring my dog"
    classifier, _ = fit_intents([*make_intents(SHEET), IntentTexts([dog], ["Only guide dogs."], [dog])])
    assert predict_intents(classifier, "can i bring my coffee in", "can i bring my lunch") == [1, 1]
    assert predict_intents(classifier, "can i bring my dog in", "are dogs allowed") == [len(SHEET)] * 2


TWINS = [
    ("store at -20 degrees", "store at 20 degrees", "may I store it at −20?", "may I store it at 20?"),
    ("who can get A- blood", "who can get A blood", "who gets a bag of A- blood", "who gets A blood"),
    ("a dose of 1.5 mg", "a dose of 1-5 mg", "is 1.5 mg a dose", "is 1-5 mg a dose"),
    ("qué es papa", "qué es papá", "que es la papa", "que es un papá"),
    ("what does -5 mean on the display", "the display shows 5", "display says -5", "what does 5 mean on the display"),
]


@pytest.mark.parametrize(("one", "other", "first_paraphrase", "second_paraphrase"), TWINS)
def test_paraphrases_of_twins_get_the_right_intent(one, other, first_paraphrase, second_paraphrase):
    intents = make_intents({"The first.": [one], "The second.": [other]} | SHEET)
    classifier, calibration = fit_intents(intents)
    assert predict_intents(classifier, one, other, first_paraphrase, second_paraphrase) == [0, 1, 0, 1]
    assert get_confidence(classifier, one) > 0.9
    # This word has no twin, so its accent does not matter.
    assert predict_intents(classifier, "WHERE IS THE CAFE") == [len(intents) - 1]

    examples = Distiller(intents, classifier, calibration.threshold).augment_and_label(
        [(one, 0), (other, 1)] * 1000, Random(0)
    )
    for example in examples:
        assert example.intent not in find_excluded_intents(example.text, classifier.twins)


def test_calibration_lowers_the_confidence_of_confusable_intents():
    rng = Random(0)

    def make_utterances(choose_keyword):
        return [
            " ".join([choose_keyword(), *rng.sample(["how", "what", "pay", "open", "send", "find", "take", "get"], 2)])
            for _ in range(20)
        ]

    names = [f"{letter * 3}o{letter}" for letter in "bcdfghjk"]
    clear = {f"Reply {name}.": make_utterances(lambda name=name: name) for name in names}
    confusable = {
        f"Reply {name}.": make_utterances(lambda name=name: rng.choice([name, name, *names[:2]])) for name in names
    }
    classifier, calibration = fit_intents(make_intents(clear))
    assert calibration.correct_count == calibration.held_out_count
    assert get_confidence(classifier, f"{names[0]} send get") > 0.9
    classifier, calibration = fit_intents(make_intents(confusable))
    assert calibration.correct_count < 0.8 * calibration.held_out_count
    assert get_confidence(classifier, f"{names[0]} send get") < 0.6


def test_english_word_lists_apply_only_to_english():
    german = {"Im Hof.": ["Wo steht der Hut?"], "Nur bar.": ["Wie zahle ich das Gift?"], "Um neun.": ["Wann offen?"]}
    classifier, _ = fit_intents(make_intents(german))
    assert get_confidence(classifier, "present") < 0.05  # the thesaurus has it with the English "gift"
    assert get_confidence(classifier, "Wann nicht offen?") < 0.6 < get_confidence(classifier, "Wann offen?")

    portuguese = {"Sim, até a uma.": ["Vocês abrem domingo?"], "Só dinheiro.": ["Posso pagar com cartão?"]}
    classifier, _ = fit_intents(make_intents(portuguese))
    assert get_confidence(classifier, "vocês não abrem domingo") < 0.6
    assert get_confidence(classifier, "vocês abrem no domingo") > 0.6


def test_distillation_truncates_a_huge_utterance():
    huge = " ".join(f"word{index}" for index in range(10_000))
    intents = make_intents(SHEET | {"That is long.": [huge]})
    classifier, calibration = fit_intents(intents)
    assert len(classifier.word_model.hashes) < 10_000
    examples = Distiller(intents, classifier, calibration.threshold).augment_and_label([(huge, 7)] * 20, Random(0))
    assert max(len(example.text) for example in examples) < 10_000


def test_the_real_encoder_classifies_paraphrases():
    try:
        classifier, calibration = fit_intents(make_intents(SHEET), encoder="auto")
    except ChatlingError as error:
        if "Cannot reach the Hub" not in str(error):
            raise
        pytest.skip("the Hub is unreachable")
    assert classifier.encoder.settings.name == ENGLISH_ENCODER
    texts = ["when do you shut", "where do i leave my car", "i'm locked out, forgot my login"]
    assert predict_intents(classifier, *texts) == [0, 4, 5]
    assert classifier.score_texts(["who painted the Mona Lisa"]).confidences.max() < calibration.threshold
