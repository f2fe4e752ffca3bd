"""Reads a prompt once, and streams two replies from it: two_endings.py MODEL"""

import sys

from ratoon import LanguageModel

if len(sys.argv) != 2:
    sys.exit("usage: two_endings.py MODEL")
model = LanguageModel.from_pretrained(sys.argv[1])
story = model.new_session()
messages = [{"role": "user", "content": "Tell me a story about a fox."}]
story.prefill_empty(model.encode_chat(messages, enable_thinking=False))

for seed in (1, 2):
    ending = story.fork()
    print(f"{seed}: ", end="")
    for chunk in ending.decode_spec_stream(40, None, ending.boundary, temperature=0.8, seed=seed):
        print(chunk.text, end="", flush=True)
    print()
