# GLM-4.7-Flash on one GPU:
#   octavo serve MODEL --config configs/glm-4.7-flash-1x.yaml
# Smaller steps leave more of a 24 or 32 GB card to the cache.
served-model-name: glm-4.7-flash
device: cuda
tensor-parallel-size: 1
dtype: float16
max-model-len: auto
max-num-seqs: 32
max-num-batched-tokens: 2048

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15
