#!/bin/bash -l
#SBATCH --job-name="fold proteins"   # shown in the queue
#SBATCH -N 2 --ntasks-per-node=3 -c4
#SBATCH --time=1-02:03
#SBATCH --mem-per-cpu=2G --tmp=10G
#SBATCH --gres=gpu:a100:2
#SBATCH --partition=gpu,big --constraint=ib&avx2 --account=lab7
#SBATCH --array=1-9:4%2 --out=logs/%x-%A_%3a.log
#SBATCH --signal=B:USR1@90 --export=ALL,MODE=fast,TOKEN
#SBATCH --dependency=afterok:0123456789abcdef,fedcba9876543210 --mail-type=END
#MOOT --input reads --data uniref --needs avx512 --tag sweep
module load gcc/12 openmpi
srun ./fold /scratch/lab7/db > /dev/null
