#!/bin/sh
# A small real model for the `live` tests and benchmarks: SmolLM2 1.7B, 4-bit, served by Ollama on loopback.
#
#   scripts/ollama.sh setup    installs Ollama and builds the model (needs micromamba; downloads 3.4 GB once)
#   scripts/ollama.sh serve    serves it as `smollm2` until interrupted
#
# Everything lives in $BLACKBOX_OLLAMA_DIR, and the port is $BLACKBOX_OLLAMA_PORT.
set -eu

home="${BLACKBOX_OLLAMA_DIR:-$HOME/.cache/blackbox-ollama}"
here="$(cd "$(dirname "$0")" && pwd)"
export OLLAMA_HOST="127.0.0.1:${BLACKBOX_OLLAMA_PORT:-11535}" OLLAMA_MODELS="$home/models" OLLAMA_NO_CLOUD=1
ollama="$home/env/bin/ollama"

create() {
    { echo "FROM $2"; cat "$here/smollm2.Modelfile"; } > "$home/Modelfile"
    "$ollama" create "$1" -f "$home/Modelfile"
}

case "${1:-}" in
serve)
    [ -x "$ollama" ] || { echo "Run this first: $0 setup" >&2; exit 2; }
    exec "$ollama" serve
    ;;
setup)
    mkdir -p "$home"
    [ -x "$ollama" ] || micromamba create -y -q -p "$home/env" -c conda-forge 'ollama=*=cpu*'
    "$ollama" serve > "$home/setup.log" 2>&1 &
    server=$!
    trap 'kill $server' EXIT
    until "$ollama" list > /dev/null 2>&1; do kill -0 $server; sleep 1; done
    if [ ! -f "$home/smollm2.gguf" ]; then
        [ -d "$home/tools" ] || micromamba create -y -q -p "$home/tools" -c conda-forge llama.cpp
        python3 -m venv "$home/hub" && "$home/hub/bin/pip" install -q huggingface_hub
        "$home/hub/bin/hf" download HuggingFaceTB/SmolLM2-1.7B-Instruct config.json generation_config.json \
            tokenizer.json tokenizer_config.json special_tokens_map.json model.safetensors --local-dir "$home/weights"
        create full "$home/weights"
        full="$("$ollama" show full --modelfile | sed -n 's/^FROM //p')"
        "$home/tools/bin/llama-quantize" "$full" "$home/small.gguf" Q4_0
        # Ollama's converter does not name the pre-tokenizer that the model was trained with.
        "$home/tools/bin/llama-quantize" --override-kv tokenizer.ggml.pre=str:smollm \
            "$home/small.gguf" "$home/smollm2.gguf" COPY
        "$ollama" rm full
        rm -r "$home/small.gguf" "$home/weights"
    fi
    create smollm2 "$home/smollm2.gguf"
    ;;
*)
    sed -n '2,7s/^# \{0,1\}//p' "$0" >&2
    exit 2
    ;;
esac
