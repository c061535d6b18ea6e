rule certify:
    """Count noisy votes for one shard of trials."""
    input:
        inputs("trials"),
    output:
        "results/store/trials/{name}/done",
    log:
        "results/logs/certify/{name}.log",
    conda:
        ENVIRONMENT
    threads: of_stage("trials", cost.threads)
    resources:
        gpu=1,
        mem_mb=of_stage("trials", cost.megabytes),
        runtime=minutes("trials"),
    params:
        stage=folder("trials"),
        script=command("certify"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"


rule attack:
    """Attack one shard of examples with PGD."""
    input:
        inputs("attack"),
    output:
        "results/store/attack/{name}/done",
    log:
        "results/logs/attack/{name}.log",
    conda:
        ENVIRONMENT
    threads: of_stage("attack", cost.threads)
    resources:
        gpu=1,
        mem_mb=of_stage("attack", cost.megabytes),
        runtime=minutes("attack"),
    params:
        stage=folder("attack"),
        script=command("attack"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"


rule bound:
    """Turn raw counts and the KL into bounds."""
    input:
        inputs("bound"),
    output:
        "results/store/bound/{name}/done",
    log:
        "results/logs/bound/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("bound"),
        script=command("bound"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"
