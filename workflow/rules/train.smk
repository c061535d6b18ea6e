rule download:
    """Find or download a data set, or convert your own."""
    input:
        inputs("data"),
    output:
        "results/store/data/{name}/done",
    log:
        "results/logs/download/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("data"),
    shell:
        "{scripts.download} {params.stage:q} --log {log:q}"


rule train_prior:
    """Split the training set, and learn the prior's mean from its share."""
    input:
        inputs("prior"),
    output:
        "results/store/prior/{name}/done",
    log:
        "results/logs/train_prior/{name}.log",
    conda:
        ENVIRONMENT
    threads: of_stage("prior", cost.threads)
    resources:
        gpu=1,
        mem_mb=of_stage("prior", cost.megabytes),
        runtime=of_stage("prior", cost.minutes),
    params:
        stage=folder("prior"),
    shell:
        "{scripts.train_prior} {params.stage:q} --log {log:q}"


rule draw_prior:
    """Draw the mean of a random prior."""
    input:
        inputs("random_prior"),
    output:
        "results/store/random_prior/{name}/done",
    log:
        "results/logs/draw_prior/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("random_prior"),
    shell:
        "{scripts.draw_prior} {params.stage:q} --log {log:q}"


rule train_posterior:
    """Train the posterior on S."""
    input:
        inputs("posterior"),
    output:
        "results/store/posterior/{name}/done",
    log:
        "results/logs/train_posterior/{name}.log",
    conda:
        ENVIRONMENT
    threads: of_stage("posterior", cost.threads)
    resources:
        gpu=1,
        mem_mb=of_stage("posterior", cost.megabytes),
        runtime=of_stage("posterior", cost.minutes),
    params:
        stage=folder("posterior"),
    shell:
        "{scripts.train_posterior} {params.stage:q} --log {log:q}"
