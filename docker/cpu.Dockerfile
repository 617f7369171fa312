# From the repository's root: docker build -f docker/cpu.Dockerfile -t distqcd:cpu .
FROM mambaorg/micromamba:2.3.2
USER root
COPY . /source
RUN bash /source/docker/install.sh cpu /opt/distqcd && micromamba clean --all --yes
USER $MAMBA_USER
ENTRYPOINT ["/opt/distqcd/bin/in-distqcd"]
CMD ["distqcd", "doctor"]
