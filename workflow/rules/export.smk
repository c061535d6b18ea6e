# ONNX Runtime runs on the CPU, so these jobs drop the profile's GPU.


rule convert:
    """Write one network of a run as the ONNX file that ships."""
    input:
        weights=bridge.input("network", "weights"),
    output:
        "results/store/network/{name}/done",
    log:
        "results/logs/convert/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    conda:
        bridge.environment
    resources:
        gpu_model=None,
        gres=None,
        mem_mb=bridge.megabytes("network"),
        runtime=bridge.minutes("network"),
    params:
        step=bridge.command("network"),
    shell:
        "{params.step} --log {log:q}"


rule certify_onnx:
    """Count the noisy votes of the exported ONNX file, for one shard of trials."""
    input:
        network=bridge.input("onnx_trials", "weights"),
        sample=bridge.input("onnx_trials", "sample"),
    output:
        "results/store/onnx_trials/{name}/done",
    log:
        "results/logs/certify_onnx/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    conda:
        bridge.environment
    resources:
        gpu_model=None,
        gres=None,
        mem_mb=bridge.megabytes("onnx_trials"),
        runtime=bridge.minutes("onnx_trials"),
    params:
        step=bridge.command("onnx_trials"),
    shell:
        "{params.step} --log {log:q}"


rule audit:
    """Let the exported file answer on certified examples, unchanged and under attack, for its report."""
    input:
        network=bridge.input("audit", "weights"),
        sample=bridge.input("audit", "sample"),
    output:
        "results/store/audit/{name}/done",
    log:
        "results/logs/audit/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    conda:
        bridge.environment
    resources:
        gpu_model=None,
        gres=None,
        mem_mb=bridge.megabytes("audit"),
        runtime=bridge.minutes("audit"),
    params:
        step=bridge.command("audit"),
    shell:
        "{params.step} --log {log:q}"


rule export:
    """Write model.onnx, its certificate and its report, beside all that is needed to check them."""
    input:
        bound=bridge.input("export", "bounds"),
        made=bridge.made_files("export"),
    output:
        bridge.patterns["export"],
    log:
        "results/logs/export/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("export"),
    shell:
        "{params.step} --log {log:q}"
