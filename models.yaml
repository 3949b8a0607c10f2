# The one place that names models. Put a models.yaml in your project to add to this one or override it.
# List prices come from the genai-prices package. A `price` here, in dollars per million tokens, takes their place.

# Blackbox's own model calls go only to models that you choose. In your project's file:
#   roles:
#     repair: gpt-6.2-sol    # reads a failed run and proposes corrections; also the stronger model that `diagnose` tries
#     judge: gpt-6-luna      # answers --judge
#     ask: gpt-6-luna        # answers `blackbox ask`; without it, the repair or judge model does
#     guardian: gpt-6-luna

providers:
  openai: {url: "https://api.openai.com/v1", key: OPENAI_API_KEY}
  anthropic: {url: "https://api.anthropic.com/v1", key: ANTHROPIC_API_KEY}
  gemini: {url: "https://generativelanguage.googleapis.com/v1beta/openai", key: GEMINI_API_KEY}
  groq: {url: "https://api.groq.com/openai/v1", key: GROQ_API_KEY}
  openrouter: {url: "https://openrouter.ai/api/v1", key: OPENROUTER_API_KEY}
  ollama: {url: "http://127.0.0.1:11434/v1"}

# What `blackbox models` lists. Any other model of these providers can be named too.
models:
  gpt-6.2-sol: {provider: openai}
  gpt-6.1-terra: {provider: openai}
  gpt-6-luna: {provider: openai}
  claude-opus-5-6: {provider: anthropic}
  claude-sonnet-5-6: {provider: anthropic}
  claude-haiku-5-5: {provider: anthropic}
  openai/gpt-4o-mini: {provider: openrouter}
  "qwen3:8b": {provider: ollama}
  # The scripted stand-in that `blackbox demo` starts on loopback.
  scripted-demo: {price: {input: 0, output: 0}}
