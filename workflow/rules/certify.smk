rule sample:
    """Settle which examples are certified: one of each group that the prior never saw."""
    input:
        prior=bridge.input("sample", "prior"),
    output:
        "results/store/sample/{name}/done",
    log:
        "results/logs/sample/{name}.log",
    wildcard_constraints:
        name=NAME_PATTERN,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=bridge.command("sample"),
    shell:
        "{params.step} --log {log:q}"


rule pilot:
    """Choose the number of trials that a budget buys."""
    input:
        weights=bridge.input("pilot", "weights"),
        sample=bridge.input("pilot", "sample"),
        preflight=bridge.preflight_passed("pilot"),
    output:
        "results/store/pilot/{name}/done",
    log:
        "results/logs/pilot/{name}.log",
    benchmark:
        "results/benchmarks/pilot/{name}.tsv"
    wildcard_constraints:
        name=NAME_PATTERN,
    conda:
        ENVIRONMENT
    threads: bridge.from_stage("pilot", estimates.threads)
    resources:
        gpu=bridge.from_stage("pilot", work.gpu_count),
        mem_mb=bridge.from_stage("pilot", estimates.megabytes),
        runtime=bridge.minutes("pilot"),
    params:
        step=bridge.command("pilot"),
    shell:
        "{params.step} --log {log:q}"


rule certify:
    """Count noisy votes for one shard of trials."""
    input:
        weights=bridge.input("trials", "weights"),
        sample=bridge.input("trials", "sample"),
        pilot=bridge.input("trials", "pilot"),
        preflight=bridge.preflight_passed("trials"),
    output:
        "results/store/trials/{name}/done",
    log:
        "results/logs/certify/{name}.log",
    benchmark:
        "results/benchmarks/certify/{name}.tsv"
    wildcard_constraints:
        name=NAME_PATTERN,
    conda:
        ENVIRONMENT
    threads: bridge.from_stage("trials", estimates.threads)
    resources:
        gpu=bridge.from_stage("trials", work.gpu_count),
        mem_mb=bridge.from_stage("trials", estimates.megabytes),
        runtime=bridge.minutes("trials"),
    params:
        step=bridge.command("trials"),
    shell:
        "{params.step} --log {log:q}"


rule attack:
    """Attack one shard of examples with PGD."""
    input:
        weights=bridge.input("attack", "weights"),
        preflight=bridge.preflight_passed("attack"),
    output:
        "results/store/attack/{name}/done",
    log:
        "results/logs/attack/{name}.log",
    benchmark:
        "results/benchmarks/attack/{name}.tsv"
    wildcard_constraints:
        name=NAME_PATTERN,
    conda:
        ENVIRONMENT
    threads: bridge.from_stage("attack", estimates.threads)
    resources:
        gpu=bridge.from_stage("attack", work.gpu_count),
        mem_mb=bridge.from_stage("attack", estimates.megabytes),
        runtime=bridge.minutes("attack"),
    params:
        step=bridge.command("attack"),
    shell:
        "{params.step} --log {log:q}"


rule bound:
    """Turn raw counts and the KL into bounds."""
    input:
        trials=bridge.input("bound", "trials"),
        attacks=bridge.input("bound", "attacks"),
    output:
        "results/store/bound/{name}/done",
    log:
        "results/logs/bound/{name}.log",
    wildcard_constraints:
        name=NAME_PATTERN,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        step=bridge.command("bound"),
    shell:
        "{params.step} --log {log:q}"
