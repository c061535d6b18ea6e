rule sample:
    """Settle which examples are certified: one of each group that the prior never saw."""
    input:
        prior=bridge.input("sample", "prior"),
    output:
        "results/store/sample/{name}/done",
    log:
        "results/logs/sample/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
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
        name=bridge.name_pattern,
    conda:
        bridge.environment
    threads: bridge.threads("pilot")
    resources:
        gpu=bridge.gpus("pilot"),
        mem_mb=bridge.megabytes("pilot"),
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
        name=bridge.name_pattern,
    conda:
        bridge.environment
    threads: bridge.threads("trials")
    resources:
        gpu=bridge.gpus("trials"),
        mem_mb=bridge.megabytes("trials"),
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
        name=bridge.name_pattern,
    conda:
        bridge.environment
    threads: bridge.threads("attack")
    resources:
        gpu=bridge.gpus("attack"),
        mem_mb=bridge.megabytes("attack"),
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
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("bound"),
    shell:
        "{params.step} --log {log:q}"
