//! The keys that do not change what a stored layer computes. Any other must be read, or is refused.

/// Who made the checkpoint, and how a framework should load it.
const PROVENANCE: &str =
    "quant_method method quant_library producer provider meta comment _comment description
    transformers_version optimum_version autoround_version auto_gptq_version gptqmodel_version autoawq_version
    model_name_or_path model_file_base_name global_compression_ratio quantization_status
    backend device device_map dequantize run_compressed use_optimized_inference use_exllama disable_exllama
    disable_exllamav2 exllama_config use_cuda_fp16 use_triton max_input_length do_fuse fuse_max_seq_len
    modules_to_fuse _load_in_4bit _load_in_8bit is_checkpoint_fp8_serialized";

/// How the codes and scales were found.
const CALIBRATION: &str = "dataset tokenizer pad_token_id batch_size train_bs nsamples n_samples num_samples seqlen
    model_seqlen seed damp_percent damp_auto_increment true_sequential act_group_aware hyb_act mse gptaq v2 v2_alpha
    cache_block_outputs module_name_preceding_first_block parallel_packing pack_impl offload_to_disk
    offload_to_disk_path duo_scaling apply_clip amp iters lr minmax_lr gradient_accumulate_steps
    enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input enable_alg_ext
    enable_torch_compile disable_opt_rtn low_gpu_mem_usage low_cpu_mem_usage model_free nblocks scale_dtype";

/// Which layers were left as floats. A layer's tensors show that beyond doubt.
const COVERAGE: &str =
    "ignore ignored_layers ignore_layers exclude_modules modules_to_not_convert modules_to_convert
    modules_in_block_to_quantize block_name_to_quantize to_quant_block_names quant_block_list supported_types
    lm_head quant_lm_head packed_modules_mapping";

/// How attention keeps its keys and values, after the layers have made them.
const CACHE: &str = "kv_cache_scheme kv_cache_quant_algo kv_cache_quantized_layers kv_cache_schema_version
    kv_cache_deployment_supported static_kv_dtype static_kv_granularity static_attention_dtype
    static_attention_granularity";

/// The keys that a method reads, with those that none needs to.
pub(super) fn beside(read: &str) -> [&str; 5] {
    [read, PROVENANCE, CALIBRATION, COVERAGE, CACHE]
}
