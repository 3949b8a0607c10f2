# The one place that names models. Put a models.yaml in your project to add to this one or override it.
# Prices are US dollars per million tokens: list prices, which providers change, so check the ones you rely on.

# Blackbox's own model calls go only to models that you choose. In your project's file:
#   roles:
#     repair: gpt-5        # reads a failed run and proposes corrections; also the stronger model that `diagnose` tries
#     judge: gpt-5-mini    # answers --judge
#     ask: gpt-5-mini      # answers `blackbox ask`; without it, the repair or judge model does
#     guardian: gpt-5-mini

providers:
  openai: {url: "https://api.openai.com/v1", key: OPENAI_API_KEY}
  anthropic: {url: "https://api.anthropic.com/v1", key: ANTHROPIC_API_KEY}
  groq: {url: "https://api.groq.com/openai/v1", key: GROQ_API_KEY}
  openrouter: {url: "https://openrouter.ai/api/v1", key: OPENROUTER_API_KEY}
  ollama: {url: "http://127.0.0.1:11434/v1"}

models:
  gpt-5: {provider: openai, price: {input: 1.25, cached: 0.125, output: 10}}
  gpt-5-mini: {provider: openai, price: {input: 0.25, cached: 0.025, output: 2}}
  gpt-5-nano: {provider: openai, price: {input: 0.05, cached: 0.005, output: 0.4}}
  gpt-4.1: {provider: openai, price: {input: 2, cached: 0.5, output: 8}}
  gpt-4.1-mini: {provider: openai, price: {input: 0.4, cached: 0.1, output: 1.6}}
  gpt-4.1-nano: {provider: openai, price: {input: 0.1, cached: 0.025, output: 0.4}}
  gpt-4o: {provider: openai, price: {input: 2.5, cached: 1.25, output: 10}}
  gpt-4o-mini: {provider: openai, price: {input: 0.15, cached: 0.075, output: 0.6}}
  o3: {provider: openai, price: {input: 2, cached: 0.5, output: 8}}
  o4-mini: {provider: openai, price: {input: 1.1, cached: 0.275, output: 4.4}}
  text-embedding-3-small: {provider: openai, price: {input: 0.02, output: 0}}
  text-embedding-3-large: {provider: openai, price: {input: 0.13, output: 0}}
  claude-opus-4-5: {provider: anthropic, price: {input: 5, cached: 0.5, cache_write: 6.25, output: 25}}
  claude-sonnet-4-5: {provider: anthropic, price: {input: 3, cached: 0.3, cache_write: 3.75, output: 15}}
  claude-haiku-4-5: {provider: anthropic, price: {input: 1, cached: 0.1, cache_write: 1.25, output: 5}}
  llama-3.3-70b-versatile: {provider: groq, price: {input: 0.59, output: 0.79}}
  openai/gpt-4o-mini: {provider: openrouter, price: {input: 0.15, cached: 0.075, output: 0.6}}
  "qwen3:8b": {provider: ollama, price: {input: 0, output: 0}}
  # The scripted stand-in that `blackbox demo` starts on loopback.
  scripted-demo: {price: {input: 0, output: 0}}
