# DeepSeek-V3.2 on eight RTX PRO 6000:
#   octavo serve MODEL --config configs/deepseek-v3.2-8x-rtx-pro-6000.yaml
# The model thinks only when its template is told to.
served-model-name: deepseek-v3.2
device: cuda
tensor-parallel-size: 8
dtype: float16
max-model-len: auto
default-chat-template-kwargs:
  thinking: true

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15
