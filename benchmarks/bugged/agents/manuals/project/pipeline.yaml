brand: Boreal

rewrite:
  model: gpt-4.1-mini
  temperature: 0.2
  max_output_tokens: 60

summarise:
  model: gpt-4.1-mini
  temperature: 0.3
  max_output_tokens: 120

answer:
  model: gpt-4.1
  temperature: 0.3
  max_output_tokens: 300

extract:
  model: gpt-4o
  temperature: 0
  max_output_tokens: 80

retrieval:
  top_k: 4
  passage_characters: 1200
