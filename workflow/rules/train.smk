rule download:
    """Find or download a data set, or convert your own."""
    input:
        source=bridge.made_files("data"),
    output:
        "results/store/data/{name}/done",
    log:
        "results/logs/download/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    retries: 0  # The script tries every mirror itself.
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("data"),
    shell:
        "{params.step} --log {log:q}"


rule train_prior:
    """Split the training set, and learn the prior's mean from its share."""
    input:
        data=bridge.input("prior", "data"),
        start=bridge.input("prior", "prior"),
        checkpoint=bridge.made_files("prior"),
        preflight=bridge.preflight_passed("prior"),
    output:
        "results/store/prior/{name}/done",
    log:
        "results/logs/train_prior/{name}.log",
    benchmark:
        "results/benchmarks/train_prior/{name}.tsv"
    wildcard_constraints:
        name=bridge.name_pattern,
    conda:
        bridge.environment
    threads: bridge.threads("prior")
    resources:
        gpu=1,
        mem_mb=bridge.megabytes("prior"),
        runtime=bridge.minutes("prior"),
    params:
        step=bridge.command("prior"),
    shell:
        "{params.step} --log {log:q}"


rule draw_prior:
    """Draw the mean of a random prior."""
    input:
        data=bridge.input("random_prior", "data"),
    output:
        "results/store/random_prior/{name}/done",
    log:
        "results/logs/draw_prior/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("random_prior"),
    shell:
        "{params.step} --log {log:q}"


rule take_prior:
    """Take a trained model as it is, as the mean of a prior."""
    input:
        data=bridge.input("given_prior", "data"),
        start=bridge.input("given_prior", "prior"),
        model=bridge.made_files("given_prior"),
    output:
        "results/store/given_prior/{name}/done",
    log:
        "results/logs/take_prior/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("given_prior"),
    shell:
        "{params.step} --log {log:q}"


rule train_posterior:
    """Train the posterior on S."""
    input:
        prior=bridge.input("posterior", "prior"),
        preflight=bridge.preflight_passed("posterior"),
    output:
        "results/store/posterior/{name}/done",
    log:
        "results/logs/train_posterior/{name}.log",
    benchmark:
        "results/benchmarks/train_posterior/{name}.tsv"
    wildcard_constraints:
        name=bridge.name_pattern,
    conda:
        bridge.environment
    threads: bridge.threads("posterior")
    resources:
        gpu=1,
        mem_mb=bridge.megabytes("posterior"),
        runtime=bridge.minutes("posterior"),
    params:
        step=bridge.command("posterior"),
    shell:
        "{params.step} --log {log:q}"
