# From the repository's root: docker build -f docker/cuda.Dockerfile -t distqcd:cuda .
FROM mambaorg/micromamba:2.3.2
USER root
COPY . /source
RUN bash /source/docker/install.sh cuda /opt/distqcd && micromamba clean --all --yes
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER $MAMBA_USER
ENTRYPOINT ["/opt/distqcd/bin/in-distqcd"]
CMD ["distqcd", "doctor"]
