"""The .cfg keys that only affect training, by kind of section."""

_COMMON_KEYS = """
    burnin_update clip dont_update learning_rate onlyforward show_receptive_field stopbackward
    stream train_only_bn wait_stream
"""

_HEAD_KEYS = """
    absolute beta1 bias_match class_scale cls_normalizer coord_scale counters_per_class
    delta_normalizer dets_for_show dets_for_track embedding_layer focal_loss ignore_thresh
    iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps log map mask_scale
    max max_delta noobject_scale obj_normalizer object_scale objectness_smooth random rescore
    resize show_details sim_thresh sqrt thresh track_ciou_norm track_history_size truth_thresh
    uc_normalizer
"""

_KEYS_BY_SECTION_KIND = {
    "net": """
        B1 B2 adam adversarial_lr angle aspect attention augment_speed
        badlabels_rejection_percentage batch blur burn_in contrastive contrastive_color
        contrastive_jit_flip cutmix decay dynamic_minibatch ema_alpha eps equidistant_point
        exposure flip gamma gaussian_noise hue inputs label_smooth_eps learning_rate_min
        loss_scale max_batches max_chart_loss max_crop max_epochs min_crop mixup momentum mosaic
        mosaic_bound num_sigmas_reject_badlabels optimized_memory policy power resize_step
        saturation scale scales seq_scales sequential_subdivisions sgdr_cycle sgdr_mult step steps
        subdivisions time_steps track try_fix_nan unsupervised use_cuda_graph weights_reject_freq
        workspace_size_limit_MB
    """,
    "convolutional": """
        angle assisted_excitation dot grad_centr reverse rotate stretch stretch_sway sway
    """,
    "maxpool": "maxpool_zero_nonmax",
    "dropout": "dropblock dropblock_size_abs dropblock_size_rel probability",
    "contrastive": "classes cls_normalizer contrastive_neg_max max_delta temperature yolo_layer",
    "implicit": "mean std",
    "yolo": _HEAD_KEYS,
    "Gaussian_yolo": _HEAD_KEYS,
    "region": _HEAD_KEYS,
}


def get_training_keys(kind: str) -> set[str]:
    return {*_COMMON_KEYS.split(), *_KEYS_BY_SECTION_KIND.get(kind, "").split()}
