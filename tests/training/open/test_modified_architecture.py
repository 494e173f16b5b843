"""The open recipe's initialization, optimizer, warm start and checkpoints, on an edited transformer.py."""

import json

from tests.model.test_experiments import EXPERIMENTS, run_with_edits
from tests.training.helpers import make_open_chats

SCRIPT = """
import contextlib, json, signal
import chatling
from chatling.training.run import Interrupted, Observer

class InterruptingObserver(Observer):
    def stepped(self, progress):
        if progress.step == 10:
            signal.raise_signal(signal.SIGINT)

options = {"steps": 40, "batch_tokens": 256, "device": "cpu"}
with contextlib.suppress(Interrupted):
    chatling.train("chats.json", "bot", width=32, observer=InterruptingObserver(), **options)
bot = chatling.train(out="bot", resume=True)
fine_tuned = chatling.train("more.json", start=bot, **options)
assert fine_tuned.files.selector is None and len(fine_tuned.tokenizer) > len(bot.tokenizer)
print(json.dumps([bot.files.about, fine_tuned.files.about]))
"""


def test_a_model_with_biases_buffers_and_tied_embeddings_resumes_and_fine_tunes(save, tmp_path):
    conversations = json.dumps([{"messages": messages} for messages in make_open_chats(500)])
    save("chats.json", conversations)
    save("more.json", conversations.replace("Why", "Wherefore"))
    pretrained, fine_tuned = json.loads(run_with_edits(tmp_path, EXPERIMENTS["gpt2"], SCRIPT))
    metric = "Bits per byte on held-out replies"
    assert pretrained["steps"] == 40 and pretrained["scores"][metric] < 3
    assert fine_tuned["scores"][metric] < fine_tuned["start_bits"] / 2
