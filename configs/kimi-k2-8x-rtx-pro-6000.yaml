# Kimi K2 on eight RTX PRO 6000:
#   octavo serve MODEL --config configs/kimi-k2-8x-rtx-pro-6000.yaml
# A 4-bit file takes about 75 GB of each card, so the cache gets a larger share of what is left.
served-model-name: kimi-k2
device: cuda
tensor-parallel-size: 8
dtype: float16
max-model-len: auto
gpu-memory-utilization: 0.95

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15
