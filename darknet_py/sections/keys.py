"""Keys that no definition read, and keys that give a fork away."""

import re
from collections.abc import Set
from difflib import get_close_matches

from darknet_py.cfg import Cfg, KeyReader

ANY_LAYER = frozenset(
    "stopbackward onlyforward learning_rate dont_update burnin_update train_only_bn clip smooth truth dontsave "
    "dontload dontloadscales".split()
)
NET = frozenset(
    "batch subdivisions time_steps learning_rate learning_rate_min momentum decay burn_in max_batches policy step "
    "steps scale scales seq_scales gamma power sgdr_cycle sgdr_mult adam b1 b2 eps ema_alpha loss_scale angle aspect "
    "saturation exposure hue flip blur gaussian_noise mixup cutmix mosaic mosaic_bound max_crop min_crop max_ratio "
    "min_ratio center random resize_step label_smooth_eps attention adversarial_lr max_chart_loss track "
    "augment_speed sequential_subdivisions init_sequential_subdivisions try_fix_nan contrastive contrastive_jit_flip "
    "contrastive_color unsupervised dynamic_minibatch optimized_memory workspace_size_limit_mb use_cuda_graph "
    "cudnn_half weights_reject_freq equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels "
    "notruth clip seen max_epochs show_receptive_field".split()
)

# In real cfgs, and read by neither fork.
_IGNORED_BY_DARKNET = {
    "avgpool": {"size", "stride", "pad", "padding"},
    "maxpool": {"pad"},
    "local_avgpool": {"pad"},
}
# How other forks spell things that shape a network.
_SHAPING = re.compile(r"(from|layers|bias|mode|axis|num_keypoints|(stride|size|kernel|pad|group|dilat).*)")

_ALEXEYAB_KINDS = frozenset(
    "reorg3d local_avgpool local_avg sam scale_channels gaussian_yolo contrastive conv_lstm history implicit empty "
    "silence yolo4".split()
)
_ALEXEYAB_KEYS = frozenset(
    "letter_box mosaic mixup cutmix label_smooth_eps ema_alpha stride_x stride_y dilation antialiasing share_index cbn "
    "bin_output coordconv maxpool_depth out_channels maxpool_zero_nonmax group_id weights_type weights_normalization "
    "scale_x_y new_coords nms_kind beta_nms iou_loss iou_normalizer iou_thresh cls_normalizer obj_normalizer "
    "max_delta resize counters_per_class embedding_layer try_fix_nan track".split()
)
_ALEXEYAB_ACTIVATIONS = re.compile(r"revleaky|relu6|gelu|swish|mish|hard_mish|normalize_channels.*")


def report_unread(options: KeyReader, kind: str, inert: Set[str]) -> None:
    """Refuse a key that was probably meant to change the network, and warn of any other that is unknown."""
    for key, option in options.section.options.items():
        if key in options.asked or key in inert:
            continue
        if key in _IGNORED_BY_DARKNET.get(kind, ()):
            options.warn(f"{key}= has no effect here, as in Darknet", key)
            continue
        meant = "".join(get_close_matches(key, sorted(options.asked | inert), n=1, cutoff=0.75))
        hint = f" Did you mean {meant}=?" if meant else ""
        if _SHAPING.fullmatch(key) or (meant and meant not in inert and meant not in options):
            raise options.error(
                f"has no key {option.key}, and ignoring it could give another network.{hint} "
                "If the model was trained in Darknet, which ignores it, delete the line.",
                key,
            )
        options.warn(f"unknown key {option.key} is ignored.{hint}", key)


def needs_alexeyab(cfg: Cfg) -> bool:
    """Whether the cfg uses anything that pjreddie's Darknet lacks."""
    for section in cfg.sections:
        values = {key: option.value.lower() for key, option in section.options.items()}
        if (
            section.kind in _ALEXEYAB_KINDS
            or not _ALEXEYAB_KEYS.isdisjoint(values)
            or _ALEXEYAB_ACTIVATIONS.fullmatch(values.get("activation", ""))
            or (section.kind == "route" and "groups" in values)
            or (section.kind == "shortcut" and "," in values.get("from", ""))
            or (section.kind == "crnn" and "output" in values)
        ):
            return True
    return False
