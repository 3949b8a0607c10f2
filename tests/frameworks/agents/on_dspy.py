import os

import dspy
from shop import MODEL, TASK, append_note, get_price

dspy.configure(lm=dspy.LM(f"openai/{MODEL}", api_base=os.environ["OPENAI_BASE_URL"]))
print(dspy.ReAct("task -> answer", tools=[get_price, append_note])(task=TASK).answer)
