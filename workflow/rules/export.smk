# ONNX Runtime runs on the CPU, so these jobs drop the profile's GPU.


rule convert:
    """Write one network of a run as the ONNX file that ships."""
    input:
        bridge.parents("network"),
    output:
        "results/store/network/{name}/done",
    log:
        "results/logs/convert/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        gpu_model=None,
        gres=None,
        mem_mb=bridge.from_stage("network", estimates.megabytes),
        runtime=bridge.minutes("network"),
    params:
        step=bridge.command("network"),
    shell:
        "{params.step} --log {log:q}"


rule certify_onnx:
    """Count the noisy votes of the exported ONNX file, for one shard of trials."""
    input:
        bridge.parents("onnx_trials"),
    output:
        "results/store/onnx_trials/{name}/done",
    log:
        "results/logs/certify_onnx/{name}.log",
    conda:
        ENVIRONMENT
    resources:
        gpu_model=None,
        gres=None,
        mem_mb=bridge.from_stage("onnx_trials", estimates.megabytes),
        runtime=bridge.minutes("onnx_trials"),
    params:
        step=bridge.command("onnx_trials"),
    shell:
        "{params.step} --log {log:q}"


rule export:
    """Write model.onnx, its certificate and its report, beside all that is needed to check them."""
    input:
        bridge.parents("export"),
    output:
        PATTERNS["export"],
    log:
        "results/logs/export/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=bridge.command("export"),
    shell:
        "{params.step} --log {log:q}"
