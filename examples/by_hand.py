"""A minimal training script that uses only the tokenizer and the model: read dialogues, train, sample and save.

python examples/by_hand.py examples/tea.txt tea-model
python chat.py tea-model
"""

import random
import sys

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from chatling.common.messages import Message, split_exchanges
from chatling.dialogues import Dialogues
from chatling.model import Config, TinyGPT
from chatling.tokenizer import Tokenizer

STEPS, BATCH_SIZE, CONTEXT = 600, 8, 128
data_file, directory = sys.argv[1:]
random.seed(0)
torch.manual_seed(0)

# 1. Read the conversations, and build the vocabulary.
chats = list(Dialogues(data_file))
tokenizer = Tokenizer.build_for(pair for chat in chats for pair in split_exchanges(chat))

# 2. The model reads all but the last token of a chat, and at each position must predict the next one.
#    The loss covers only the bot's tokens. The others get the target -100, which cross_entropy ignores.
examples = []
for chat in chats:
    ids, loss_mask = tokenizer.encode_chat(chat)
    targets = [token if is_scored else -100 for token, is_scored in zip(ids, loss_mask, strict=True)]
    examples.append((torch.tensor(ids[:-1][-CONTEXT:]), torch.tensor(targets[1:][-CONTEXT:])))

# 3. Train: run forward, backward and optimizer steps on the next-token cross-entropy.
model = TinyGPT(Config(tokenizer.vocab_size, context=CONTEXT, width=64, layers=2, heads=2, hidden=128))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(1, STEPS + 1):
    batch = random.choices(examples, k=BATCH_SIZE)
    inputs = pad_sequence([x for x, _ in batch], batch_first=True, padding_value=tokenizer.pad_id)
    labels = pad_sequence([y for _, y in batch], batch_first=True, padding_value=-100)
    logits = model(inputs)  # (batch, tokens, vocabulary)
    loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.3f}")

# 4. Sample: draw a token, append it to the input, and repeat until the bot ends its turn.
question = next(message.content for message in chats[0] if message.role == "user")
prompt, _ = tokenizer.encode_chat([Message("user", question)])
prompt = prompt[-CONTEXT // 2 :]
model.eval()
reply: list[int] = []
while tokenizer.eos_id not in reply and len(prompt + reply) < CONTEXT:
    with torch.no_grad():
        next_logits = model(torch.tensor([prompt + reply]))[0, -1]
    probabilities = F.softmax(next_logits / 0.5, dim=0)  # a temperature of 0.5
    reply.append(int(torch.multinomial(probabilities, 1)))
print(f"you> {question}\nbot> {tokenizer.decode(reply)}")

# 5. Save, in the form that chat.py and transformers load.
model.save_pretrained(directory)
tokenizer.save_pretrained(directory)
