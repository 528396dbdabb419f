"""The 7B model's layers, few and narrow, so that code meant for a GPU can run on a CPU."""

from vla_guard.openvla.network import CONFIG_7B

SMALL = CONFIG_7B | {
    "timm_model_kwargs": [{"embed_dim": 32, "depth": 2, "num_heads": 2}] * 2,
    "text_config": CONFIG_7B["text_config"]
    | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2},
}
